/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens and closes an IA. */
#include "dapl/openib_common/conn.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "dapl/util/os.h"

DAT_RETURN verbs_open_failure(char cause[DAPL_CAUSE_SIZE], const char *what)
{
	(void)snprintf(cause, DAPL_CAUSE_SIZE, "%s: %s", what, dapl_errno_text(errno));
	return VERBS_NO_DEVICE;
}

void verbs_own_fd(int fd)
{
	dapl_hold_forks();
	dapl_own_fd(fd);
	dapl_allow_forks();
}

int verbs_watch(struct dapl_reactor *reactor, struct dapl_watch *watch, int fd)
{
	watch->fd = fd;
	if (fcntl(fd, F_SETFL, O_NONBLOCK))
		return -1;
	errno = dapl_watch_set(reactor, watch, EPOLLIN);
	return errno;
}

static DAT_RETURN open_device(struct verbs_ia *via, struct ibv_device *device,
			      char cause[DAPL_CAUSE_SIZE])
{
	via->context = ibv_open_device(device);
	if (!via->context)
		return verbs_open_failure(cause, "cannot open the RDMA device");
	verbs_own_fd(via->context->cmd_fd);
	verbs_own_fd(via->context->async_fd);
	via->completion_channel = ibv_create_comp_channel(via->context);
	if (!via->completion_channel)
		return verbs_open_failure(cause, "cannot create a completion channel");
	verbs_own_fd(via->completion_channel->fd);
	errno = ibv_query_device(via->context, &via->device);
	if (!errno)
		errno = ibv_query_port(via->context, via->port, &via->port_attr);
	if (errno)
		return verbs_open_failure(cause, "cannot query the RDMA device");
	via->iwarp = via->context->device->transport_type == IBV_TRANSPORT_IWARP;
	via->ethernet = via->port_attr.link_layer == IBV_LINK_LAYER_ETHERNET;
	verbs_describe(via);
	if (verbs_watch(&via->ia->reactor, &via->async_watch, via->context->async_fd) ||
	    verbs_watch(&via->ia->progress, &via->completion_watch, via->completion_channel->fd))
		return verbs_open_failure(cause, "cannot watch the RDMA device");
	return verbs_cm.open(via, cause);
}

static DAT_RETURN find_and_open(struct verbs_ia *via, const char *name, unsigned int port,
				char cause[DAPL_CAUSE_SIZE])
{
	struct ibv_device *device, **devices = verbs_list_devices(cause);
	DAT_RETURN result;

	if (!devices)
		return VERBS_NO_DEVICE;
	result = verbs_cm.locate(via, devices, name, port, &device, cause);
	if (result == DAT_SUCCESS)
		result = open_device(via, device, cause);
	ibv_free_device_list(devices);
	return result;
}

/* Control. */
static void release(struct verbs_ia *via)
{
	struct dapl_reactor *reactor = &via->ia->reactor;

	dapl_watch_remove(reactor, &via->async_watch);
	dapl_watch_remove(&via->ia->progress, &via->completion_watch);
	dapl_ia_lock(via->ia);
	dapl_group_timer_stop(&via->ia->locks->root, &via->arm_timer);
	dapl_timer_stop(reactor, &via->removal_timer);
	dapl_ia_unlock(via->ia);
	if (via->cm)
		verbs_cm.close(via);
	if (via->completion_channel) {
		dapl_disown_fd(via->completion_channel->fd);
		ibv_destroy_comp_channel(via->completion_channel);
	}
	if (via->context) {
		dapl_disown_fd(via->context->cmd_fd);
		dapl_disown_fd(via->context->async_fd);
		ibv_close_device(via->context);
	}
	via->ia->impl = NULL;
	free(via);
}

DAT_RETURN verbs_open(struct dapl_ia *ia, const char *device, unsigned int port,
		      char cause[DAPL_CAUSE_SIZE])
{
	struct verbs_ia *via = malloc(sizeof(*via));
	DAT_RETURN result;

	if (!via) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE, "out of memory");
		return DAPL_NO_MEMORY;
	}
	*via = (struct verbs_ia){
		.ia = ia,
		.async_watch.ready = verbs_async_ready,
		.completion_watch.ready = verbs_completion_ready,
		.removal_timer.expired = verbs_removal_timer_expired,
		.arm_timer.expired = verbs_arm_timer_expired,
	};
	ia->impl = via;
	result = find_and_open(via, device, port, cause);
	if (result != DAT_SUCCESS) {
		release(via);
		return result;
	}
	dapl_log(DAPL_LOG_UTIL, "\"%s\" is port %u of %s, at %s", device, via->port,
		 ia->attr.adapter_name, DAPL_ADDRESS_TEXT(&ia->address));
	return DAT_SUCCESS;
}

void verbs_close(struct dapl_ia *ia)
{
	pthread_mutex_lock(&ia->locks->control);
	release(ia->impl);
	pthread_mutex_unlock(&ia->locks->control);
}
