/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Consumer notification objects.
 *
 * An EVD triggers its CNO when an event arrives, and again whenever a dequeue leaves events behind.
 * So a consumer may take one event or all of them for each wait, and misses none either way.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/common/evd.h"
#include "dapl/common/wait.h"
#include "dapl/util/os.h"

/* The descriptor is readable exactly while some EVD is triggered. */
static void set_readable(const struct dapl_cno *cno, bool readable)
{
	uint64_t count = 1;

	if (cno->fd >= 0)
		syscall(readable ? SYS_write : SYS_read, cno->fd, &count, sizeof(count));
}

static void untrigger(struct dapl_evd *evd)
{
	if (dapl_list_empty(&evd->trigger_link))
		return;
	dapl_list_remove(&evd->trigger_link);
	if (dapl_list_empty(&evd->cno->triggered))
		set_readable(evd->cno, false);
}

static void wake_a_waiter(struct dapl_cno *cno)
{
	dapl_list_for_each (link, &cno->waiters) {
		struct dapl_waiter *waiter = container_of(link, struct dapl_waiter, link);

		if (!waiter->done) {
			dapl_waiter_finish(waiter, DAT_SUCCESS);
			return;
		}
	}
}

void dapl_cno_signal(struct dapl_evd *evd)
{
	struct dapl_cno *cno = evd->cno;

	if (evd->disabled)
		return;
	if (dapl_list_empty(&evd->trigger_link)) {
		if (dapl_list_empty(&cno->triggered))
			set_readable(cno, true);
		dapl_list_append(&cno->triggered, &evd->trigger_link);
	}
	wake_a_waiter(cno);
	if (cno->agent.proxy_agent_func && !cno->agent_evd)
		dapl_agent_call_soon(cno, evd->object.handle);
}

/* Whether a thread may be waiting for it. With a descriptor or an agent, that must be assumed. */
static bool is_watched(const struct dapl_cno *cno)
{
	return cno->fd >= 0 || cno->agent.proxy_agent_func || !dapl_list_empty(&cno->waiters);
}

bool dapl_evd_is_awaited(const struct dapl_evd *evd)
{
	return (evd->waiter && evd->waiter->asleep) || (evd->cno && is_watched(evd->cno));
}

/*
 * A poll or an arm serves a whole group, so one EVD stands for all of a CNO's. Those that take
 * completions come first in the list. NULL if it has no EVD.
 */
static struct dapl_evd *first_evd(const struct dapl_cno *cno)
{
	return dapl_list_empty(&cno->evds)
		       ? NULL
		       : container_of(cno->evds.next, struct dapl_evd, cno_link);
}

static void arm_cno(void *target)
{
	struct dapl_evd *evd = first_evd(target);

	if (evd)
		dapl_ops.arm(evd);
}

static void arm_if_watched(struct dapl_cno *cno)
{
	if (is_watched(cno))
		arm_cno(cno);
}

void dapl_cno_evd_was_read(struct dapl_evd *evd)
{
	if (evd->count && !evd->disabled && !evd->waiter)
		dapl_cno_signal(evd);
	else
		untrigger(evd);
	if (!evd->count)
		arm_if_watched(evd->cno);
}

void dapl_cno_move_evd(struct dapl_evd *evd, struct dapl_cno *cno)
{
	struct dapl_cno *former = evd->cno;

	if (former == cno)
		return;
	if (former) {
		untrigger(evd);
		dapl_list_remove(&evd->cno_link);
		/* Nothing can trigger it now. Its waiters return with no EVD. */
		if (dapl_list_empty(&former->evds))
			dapl_list_for_each (link, &former->waiters)
				wake_a_waiter(former);
	}
	evd->cno = cno;
	if (cno) {
		dapl_list_append(dapl_evd_holds_work(evd) ? cno->evds.next : &cno->evds,
				 &evd->cno_link);
		dapl_cno_evd_was_read(evd);
		arm_if_watched(cno);
	}
	if (former)
		arm_if_watched(former);
}

static void release(struct dapl_cno *cno)
{
	dapl_group_leave(&cno->object);
	dapl_close_fd(&cno->fd);
	free(cno);
}

static DAT_RETURN create(struct dapl_ia *ia, DAT_OS_WAIT_PROXY_AGENT agent, DAT_FD *fd,
			 DAT_CNO_HANDLE *handle)
{
	struct dapl_cno *cno;
	DAT_RETURN result;

	if (!handle)
		return dapl_bad_argument(3);
	result = agent.proxy_agent_func ? dapl_agents_start(ia) : DAT_SUCCESS;
	if (result)
		return result;
	cno = dapl_allocate_apart(sizeof(*cno));
	if (!cno || !dapl_group_enter(ia, &cno->object, NULL)) {
		free(cno);
		return DAPL_NO_MEMORY;
	}
	cno->agent = agent;
	dapl_list_init(&cno->due_link);
	dapl_list_init(&cno->evds);
	dapl_list_init(&cno->triggered);
	dapl_list_init(&cno->waiters);
	cno->fd = fd ? DAPL_OWN_FD(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) : -1;
	if (fd && cno->fd < 0)
		result = dapl_return_of_errno(errno);
	else
		result = dapl_object_publish(ia, &cno->object, DAPL_CNO);
	if (result) {
		release(cno);
		return result;
	}
	if (fd)
		*fd = cno->fd;
	*handle = cno->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN dapl_cno_create(DAT_IA_HANDLE ia_handle, DAT_OS_WAIT_PROXY_AGENT agent,
			   DAT_CNO_HANDLE *handle)
{
	struct dapl_ia *ia = dapl_control_begin(ia_handle, DAPL_IA);

	return ia ? dapl_control_end(ia, create(ia, agent, NULL, handle))
		  : dapl_bad_handle(DAPL_IA);
}

DAT_RETURN dapl_cno_fd_create(DAT_IA_HANDLE ia_handle, DAT_FD *fd, DAT_CNO_HANDLE *handle)
{
	struct dapl_ia *ia = dapl_control_begin(ia_handle, DAPL_IA);

	if (!ia)
		return dapl_bad_handle(DAPL_IA);
	if (!fd)
		return dapl_control_end(ia, dapl_bad_argument(2));
	return dapl_control_end(ia, create(ia, DAT_OS_WAIT_PROXY_AGENT_NULL, fd, handle));
}

DAT_RETURN dapl_cno_modify_agent(DAT_CNO_HANDLE handle, DAT_OS_WAIT_PROXY_AGENT agent)
{
	struct dapl_cno *cno = dapl_control_begin(handle, DAPL_CNO);
	DAT_RETURN result;

	if (!cno)
		return dapl_bad_handle(DAPL_CNO);
	result = agent.proxy_agent_func ? dapl_agents_start(cno->object.ia) : DAT_SUCCESS;
	if (result)
		return dapl_control_end(cno->object.ia, result);
	dapl_group_lock(cno->object.group);
	cno->agent_evd = DAT_HANDLE_NULL;
	cno->agent = agent;
	/* Events that came while no agent was set must not go unnoticed. */
	if (agent.proxy_agent_func)
		dapl_list_for_each (link, &cno->evds)
			dapl_cno_evd_was_read(container_of(link, struct dapl_evd, cno_link));
	dapl_group_unlock(cno->object.group);
	return dapl_control_end(cno->object.ia, DAT_SUCCESS);
}

DAT_RETURN dapl_cno_query(DAT_CNO_HANDLE handle, DAT_CNO_PARAM_MASK mask, DAT_CNO_PARAM *param)
{
	struct dapl_cno *cno = dapl_data_begin(handle, DAPL_CNO);
	DAT_RETURN result;

	if (!cno)
		return dapl_bad_handle(DAPL_CNO);
	/* DAT 2.0 numbers these fields instead of giving each a bit. */
	result = dapl_check_query(mask, DAT_CNO_FIELD_ALL | DAT_CNO_FIELD_PROXY, param);
	if (result)
		return dapl_data_end(cno->object.group, result);
	*param = (DAT_CNO_PARAM){ .ia_handle = dapl_consumer_ia_handle(cno->object.ia) };
	if (cno->agent.proxy_agent_func) {
		param->proxy_type = DAT_PROXY_TYPE_AGENT;
		param->proxy.agent = cno->agent;
	} else if (cno->fd >= 0) {
		param->proxy_type = DAT_PROXY_TYPE_FD;
		param->proxy.fd = cno->fd;
	}
	return dapl_data_end(cno->object.group, DAT_SUCCESS);
}

/* Returns as dapl_agent_dismiss does. */
static bool destroy(struct dapl_cno *cno, sem_t *agent_returned)
{
	struct dapl_group *group = cno->object.group;
	struct dapl_list *link;
	bool agent_runs;

	dapl_group_lock(group);
	dapl_ia_lock_within(group);
	agent_runs = dapl_agent_dismiss(cno, agent_returned);
	dapl_object_remove(&cno->object);
	dapl_ia_unlock_within(group);
	while ((link = dapl_list_pop(&cno->waiters)))
		dapl_waiter_abort(container_of(link, struct dapl_waiter, link));
	dapl_group_unlock(group);
	release(cno);
	return agent_runs;
}

/* The IA is being closed, and that waits for the agents' thread. */
void dapl_cno_destroy(struct dapl_object *object)
{
	destroy((struct dapl_cno *)object, NULL);
}

/* The agent may be calling the library, so the wait for it comes after the control lock is gone. */
static DAT_RETURN free_cno(DAT_CNO_HANDLE handle, sem_t *agent_returned)
{
	struct dapl_cno *cno = dapl_control_begin(handle, DAPL_CNO);
	struct dapl_ia *ia;
	bool agent_runs;

	if (!cno)
		return dapl_bad_handle(DAPL_CNO);
	ia = cno->object.ia;
	if (!dapl_list_empty(&cno->evds))
		return dapl_control_leave(ia, "dapl_cno_free",
					  DAPL_BAD_STATE(DAT_INVALID_STATE_CNO_IN_USE));
	agent_runs = destroy(cno, agent_returned);
	dapl_control_end(ia, DAT_SUCCESS);
	while (agent_runs && sem_wait(agent_returned))
		;
	return DAT_SUCCESS;
}

DAT_RETURN dapl_cno_free(DAT_CNO_HANDLE handle)
{
	sem_t agent_returned;
	DAT_RETURN result;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	sem_init(&agent_returned, 0, 0);
	result = free_cno(handle, &agent_returned);
	sem_destroy(&agent_returned);
	pthread_setcancelstate(cancel_state, NULL);
	return result;
}

static bool poll_cno(void *target)
{
	struct dapl_evd *evd = first_evd(target);

	if (!evd || !dapl_evd_holds_work(evd))
		return false;
	dapl_ops.poll(evd->object.group);
	return true;
}

static void leave_cno(struct dapl_waiter *waiter)
{
	struct dapl_cno *cno = waiter->target;

	dapl_list_remove(&waiter->link);
	if (!dapl_list_empty(&cno->triggered))
		wake_a_waiter(cno);
}

static const struct dapl_wait_ops cno_wait_ops = { poll_cno, arm_cno, leave_cno };

static DAT_EVD_HANDLE take_trigger(struct dapl_cno *cno)
{
	struct dapl_evd *evd;

	if (dapl_list_empty(&cno->triggered))
		return DAT_HANDLE_NULL;
	evd = container_of(cno->triggered.next, struct dapl_evd, trigger_link);
	untrigger(evd);
	arm_if_watched(cno);
	return evd->object.handle;
}

static DAT_TIMEOUT time_left(DAT_TIMEOUT timeout, uint64_t start_ns)
{
	if (timeout == DAT_TIMEOUT_INFINITE)
		return timeout;
	return timeout -
	       (DAT_TIMEOUT)dapl_min(timeout, (dapl_now_ns() - start_ns) / DAPL_NS_PER_US);
}

/* Data lock. Sets *locked to the group whose lock it returns with. */
static DAT_RETURN wait_for_trigger(struct dapl_cno *cno, DAT_TIMEOUT timeout, DAT_EVD_HANDLE *evd,
				   struct dapl_group **locked)
{
	uint64_t start_ns = dapl_now_ns();

	/* Another thread may empty the EVD between the trigger and our waking. */
	while (!(*evd = take_trigger(cno))) {
		struct dapl_waiter waiter = { .ops = &cno_wait_ops,
					      .group = cno->object.group,
					      .target = cno };

		dapl_list_append(&cno->waiters, &waiter.link);
		dapl_wait(&waiter, time_left(timeout, start_ns));
		*locked = waiter.group;
		if (!waiter.target)
			return waiter.result;
		dapl_list_remove(&waiter.link);
		if (waiter.result || dapl_list_empty(&cno->evds))
			return waiter.result;
	}
	return DAT_SUCCESS;
}

DAT_RETURN dapl_cno_wait(DAT_CNO_HANDLE handle, DAT_TIMEOUT timeout, DAT_EVD_HANDLE *evd)
{
	int cancel_type = dapl_defer_cancellation();
	struct dapl_cno *cno = dapl_data_begin(handle, DAPL_CNO);
	DAT_RETURN result;

	if (cno) {
		struct dapl_group *locked = cno->object.group;

		result = evd ? wait_for_trigger(cno, timeout, evd, &locked) : dapl_bad_argument(3);
		dapl_group_unlock(locked);
		/* Unlike dat_evd_wait, this call reports a time-out as an empty queue. */
		if (DAT_GET_TYPE(result) == DAT_TIMEOUT_EXPIRED)
			result = DAT_QUEUE_EMPTY;
	} else {
		result = dapl_bad_handle(DAPL_CNO);
	}
	dapl_restore_cancellation(cancel_type);
	return result;
}

DAT_RETURN dapl_cno_trigger(DAT_CNO_HANDLE handle, DAT_EVD_HANDLE *evd)
{
	struct dapl_cno *cno = dapl_data_begin(handle, DAPL_CNO);

	if (!cno)
		return dapl_bad_handle(DAPL_CNO);
	if (!evd)
		return dapl_data_end(cno->object.group, dapl_bad_argument(2));
	*evd = take_trigger(cno);
	return dapl_data_end(cno->object.group, DAT_SUCCESS);
}
