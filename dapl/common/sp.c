/* SPDX-License-Identifier: BSD-2-Clause */
/* Service points: public, reserved and common. */
#include <stdlib.h>

#include "dapl/common/internal.h"
#include "dapl/util/os.h"

#define FIRST_UNPRIVILEGED_PORT 1024
#define NO_PORT_LEFT DAPL_ERROR(DAT_CONN_QUAL_UNAVAILABLE, DAT_NO_SUBTYPE)

static DAT_RETURN listen_at(struct dapl_sp *sp, uint16_t port)
{
	if (dapl_ia_has_ip_addresses(sp->object.ia))
		dapl_address_set_port(&sp->address, port);
	return dapl_ops.listen(sp);
}

/* Ranks that start together would all collide if each began at the bottom of the range. */
static DAT_RETURN listen_in_range(struct dapl_sp *sp, uint32_t lowest, uint32_t highest)
{
	uint32_t count = highest >= lowest ? highest - lowest + 1 : 0, first = 0;

	dapl_random_bytes(&first, sizeof(uint16_t));
	for (uint32_t i = 0; i < count; i++) {
		DAT_RETURN result = listen_at(sp, (uint16_t)(lowest + (first + i) % count));

		if (DAT_GET_TYPE(result) != DAT_CONN_QUAL_IN_USE)
			return result;
	}
	dapl_log(DAPL_LOG_ERROR, "no port is free from %u to %u (DAPL_PORT_MIN, DAPL_PORT_MAX)",
		 lowest, highest);
	return NO_PORT_LEFT;
}

static DAT_RETURN listen_anywhere(struct dapl_sp *sp)
{
	const uint32_t *settings = sp->object.ia->settings;
	uint32_t lowest = settings[DAPL_SET_PORT_MIN], highest = settings[DAPL_SET_PORT_MAX];
	DAT_RETURN result;

	if (!dapl_ia_has_ip_addresses(sp->object.ia))
		return dapl_ops.listen(sp);
	if (lowest || highest)
		result = listen_in_range(sp, (uint32_t)dapl_max(lowest, FIRST_UNPRIVILEGED_PORT),
					 highest ? highest : UINT16_MAX);
	else
		result = listen_at(sp, 0);
	sp->qual = dapl_address_port(&sp->address);
	return DAT_GET_TYPE(result) == DAT_CONN_QUAL_IN_USE ? NO_PORT_LEFT : result;
}

static void use_evd(struct dapl_sp *sp, int change)
{
	dapl_group_lock(sp->evd->object.group);
	sp->evd->users += (unsigned int)change;
	dapl_group_unlock(sp->evd->object.group);
}

static DAT_RETURN check_reservable(struct dapl_ep *ep)
{
	DAT_RETURN result = DAT_SUCCESS;

	dapl_group_lock(ep->object.group);
	if (ep->state != DAT_EP_STATE_UNCONNECTED)
		result = dapl_ep_state_error(ep);
	dapl_group_unlock(ep->object.group);
	return result;
}

static DAT_RETURN publish(struct dapl_sp *sp, enum dapl_kind kind)
{
	struct dapl_ia *ia = sp->object.ia;
	struct dapl_ep *ep = dapl_lookup(ia, sp->reserved_ep, DAPL_EP);
	DAT_RETURN result = ep && !sp->made_ep ? check_reservable(ep) : DAT_SUCCESS;

	if (!result)
		result = dapl_object_publish(ia, &sp->object, kind);
	if (result)
		return result;
	if (ep)
		dapl_ep_change_state(ep, DAT_EP_STATE_RESERVED);
	use_evd(sp, 1);
	dapl_ia_count(ia, DCNT_IA_CM_LISTEN);
	if (sp->record) {
		sp->record->sp.qual = sp->qual;
		sp->record->sp.address = sp->address;
	}
	return DAT_SUCCESS;
}

static void release(struct dapl_sp *sp)
{
	dapl_ia_lock(sp->object.ia);
	dapl_record_give(&sp->object.ia->records, sp->record);
	dapl_ia_unlock(sp->object.ia);
	free(sp);
}

/*
 * With chosen, any qualifier will do. pattern has the IA and what the kind of service point adds.
 */
static DAT_RETURN create(const struct dapl_sp *pattern, enum dapl_kind kind,
			 DAT_EVD_HANDLE evd_handle, DAT_CONN_QUAL *chosen, DAT_HANDLE *handle)
{
	struct dapl_ia *ia = pattern->object.ia;
	struct dapl_evd *evd = dapl_lookup(ia, evd_handle, DAPL_EVD);
	struct dapl_sp *sp;
	DAT_RETURN result;

	if (!evd || !(evd->flags & DAT_EVD_CR_FLAG))
		return DAPL_ERROR(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EVD_CR);
	if (pattern->flags != DAT_PSP_CONSUMER_FLAG && pattern->flags != DAT_PSP_PROVIDER_FLAG)
		return dapl_bad_argument(4);
	if (!handle)
		return dapl_bad_argument(5);
	if (!chosen && !dapl_ops.port_of(pattern->qual))
		return dapl_bad_argument(2);
	sp = malloc(sizeof(*sp));
	if (!sp)
		return DAPL_NO_MEMORY;
	*sp = *pattern;
	sp->evd = evd;
	sp->address = ia->address;
	dapl_ia_lock(ia);
	sp->record = dapl_record_take(&ia->records, DAPL_RECORD_SP);
	dapl_ia_unlock(ia);
	result = chosen ? listen_anywhere(sp) : listen_at(sp, dapl_ops.port_of(sp->qual));
	if (!result) {
		result = publish(sp, kind);
		if (result)
			dapl_ops.unlisten(sp);
	}
	if (result) {
		release(sp);
		return result;
	}
	dapl_log(DAPL_LOG_CM, "listening at %s for qualifier %llu", DAPL_ADDRESS_TEXT(&sp->address),
		 (unsigned long long)sp->qual);
	if (chosen)
		*chosen = sp->qual;
	*handle = sp->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN dapl_psp_create(DAT_IA_HANDLE ia_handle, DAT_CONN_QUAL qual, DAT_EVD_HANDLE evd,
			   DAT_PSP_FLAGS flags, DAT_PSP_HANDLE *handle)
{
	struct dapl_ia *ia = dapl_control_begin(ia_handle, DAPL_IA);
	const struct dapl_sp pattern = { .object.ia = ia, .qual = qual, .flags = flags };

	if (!ia)
		return dapl_bad_handle(DAPL_IA);
	return dapl_control_end(ia, create(&pattern, DAPL_PSP, evd, NULL, handle));
}

DAT_RETURN dapl_psp_create_any(DAT_IA_HANDLE ia_handle, DAT_CONN_QUAL *qual, DAT_EVD_HANDLE evd,
			       DAT_PSP_FLAGS flags, DAT_PSP_HANDLE *handle)
{
	struct dapl_ia *ia = dapl_control_begin(ia_handle, DAPL_IA);
	const struct dapl_sp pattern = { .object.ia = ia, .flags = flags };

	if (!ia)
		return dapl_bad_handle(DAPL_IA);
	return dapl_control_end(ia, qual ? create(&pattern, DAPL_PSP, evd, qual, handle)
					 : dapl_bad_argument(2));
}

/* The endpoint is the service point's until a request arrives, and then the request's. */
static DAT_RETURN create_with_own_ep(struct dapl_sp *pattern, DAT_EVD_HANDLE evd,
				     DAT_RSP_HANDLE *handle)
{
	struct dapl_ep *ep = dapl_ep_create_tentative(pattern->object.ia, false);
	DAT_RETURN result;

	if (!ep)
		return DAPL_NO_MEMORY;
	pattern->reserved_ep = ep->object.handle;
	pattern->made_ep = true;
	result = create(pattern, DAPL_RSP, evd, NULL, handle);
	if (result)
		dapl_ep_destroy(&ep->object);
	return result;
}

DAT_RETURN dapl_rsp_create(DAT_IA_HANDLE ia_handle, DAT_CONN_QUAL qual, DAT_EP_HANDLE ep,
			   DAT_EVD_HANDLE evd, DAT_RSP_HANDLE *handle)
{
	struct dapl_ia *ia = dapl_control_begin(ia_handle, DAPL_IA);
	struct dapl_sp pattern = { .object.ia = ia, .qual = qual, .reserved_ep = ep };

	if (!ia)
		return dapl_bad_handle(DAPL_IA);
	if (!ep)
		return dapl_control_end(ia, create_with_own_ep(&pattern, evd, handle));
	if (!dapl_lookup(ia, ep, DAPL_EP))
		return dapl_control_end(ia, dapl_bad_handle(DAPL_EP));
	return dapl_control_end(ia, create(&pattern, DAPL_RSP, evd, NULL, handle));
}

static DAT_RETURN create_common(struct dapl_ia *ia, const DAT_COMM *comm, DAT_IA_ADDRESS_PTR where,
				DAT_EVD_HANDLE evd, DAT_CSP_HANDLE *handle)
{
	struct dapl_sp pattern = { .object.ia = ia };
	union dapl_address address, wildcard = { 0 };
	DAT_CONN_QUAL chosen;

	if (!comm)
		return dapl_bad_argument(2);
	if (!dapl_ia_has_ip_addresses(ia) || comm->domain != ia->address.any.sa_family ||
	    comm->type != SOCK_STREAM || (comm->protocol && comm->protocol != IPPROTO_TCP))
		return DAPL_ERROR(DAT_COMM_NOT_SUPPORTED, DAT_NO_SUBTYPE);
	if (!where)
		return dapl_bad_argument(3);
	wildcard.any.sa_family = ia->address.any.sa_family;
	if (!dapl_address_copy(&address, where) ||
	    (!dapl_address_same_host(&address, &ia->address) &&
	     !dapl_address_same_host(&address, &wildcard)))
		return DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED);
	pattern.comm = *comm;
	pattern.qual = dapl_address_port(&address);
	return create(&pattern, DAPL_CSP, evd, pattern.qual ? NULL : &chosen, handle);
}

DAT_RETURN dapl_csp_create(DAT_IA_HANDLE ia_handle, DAT_COMM *comm, DAT_IA_ADDRESS_PTR address,
			   DAT_EVD_HANDLE evd, DAT_CSP_HANDLE *handle)
{
	struct dapl_ia *ia = dapl_control_begin(ia_handle, DAPL_IA);
	DAT_RETURN result;

	if (!ia)
		return dapl_bad_handle(DAPL_IA);
	result = create_common(ia, comm, address, evd, handle);
	if (DAT_GET_TYPE(result) == DAT_CONN_QUAL_IN_USE)
		result = DAPL_ERROR(DAT_PORT_IN_USE, DAT_NO_SUBTYPE);
	return dapl_control_end(ia, result);
}

DAT_RETURN dapl_psp_query(DAT_PSP_HANDLE handle, DAT_PSP_PARAM_MASK mask, DAT_PSP_PARAM *param)
{
	struct dapl_sp *sp = dapl_control_begin(handle, DAPL_PSP);
	DAT_RETURN result;

	if (!sp)
		return dapl_bad_handle(DAPL_PSP);
	result = dapl_check_query(mask, DAT_PSP_FIELD_ALL, param);
	if (!result)
		*param = (DAT_PSP_PARAM){ dapl_consumer_ia_handle(sp->object.ia), sp->qual,
					  sp->evd->object.handle, sp->flags };
	return dapl_control_end(sp->object.ia, result);
}

DAT_RETURN dapl_rsp_query(DAT_RSP_HANDLE handle, DAT_RSP_PARAM_MASK mask, DAT_RSP_PARAM *param)
{
	struct dapl_sp *sp = dapl_control_begin(handle, DAPL_RSP);
	DAT_RETURN result;

	if (!sp)
		return dapl_bad_handle(DAPL_RSP);
	result = dapl_check_query(mask, DAT_RSP_FIELD_ALL, param);
	if (!result)
		*param = (DAT_RSP_PARAM){ dapl_consumer_ia_handle(sp->object.ia), sp->qual,
					  sp->evd->object.handle, sp->reserved_ep };
	return dapl_control_end(sp->object.ia, result);
}

DAT_RETURN dapl_csp_query(DAT_CSP_HANDLE handle, DAT_CSP_PARAM_MASK mask, DAT_CSP_PARAM *param)
{
	struct dapl_sp *sp = dapl_control_begin(handle, DAPL_CSP);
	DAT_RETURN result;

	if (!sp)
		return dapl_bad_handle(DAPL_CSP);
	result = dapl_check_query(mask, DAT_CSP_FIELD_ALL, param);
	if (!result)
		*param = (DAT_CSP_PARAM){ dapl_consumer_ia_handle(sp->object.ia), &sp->comm,
					  &sp->address.any, sp->evd->object.handle };
	return dapl_control_end(sp->object.ia, result);
}

/* Requests that have been reported stay open to an answer. */
void dapl_sp_destroy(struct dapl_object *object)
{
	struct dapl_sp *sp = (struct dapl_sp *)object;
	struct dapl_ia *ia = object->ia;
	struct dapl_ep *ep = dapl_lookup(ia, sp->reserved_ep, DAPL_EP);

	dapl_ops.unlisten(sp);
	dapl_object_withdraw(object);
	use_evd(sp, -1);
	if (ep && !sp->spent)
		dapl_ep_change_state(ep, DAT_EP_STATE_UNCONNECTED);
	if (ep && !sp->spent && sp->made_ep)
		dapl_ep_destroy(&ep->object);
	release(sp);
}

DAT_RETURN dapl_psp_free(DAT_PSP_HANDLE handle)
{
	return dapl_free_object(handle, DAPL_PSP, dapl_sp_destroy);
}

DAT_RETURN dapl_rsp_free(DAT_RSP_HANDLE handle)
{
	return dapl_free_object(handle, DAPL_RSP, dapl_sp_destroy);
}

DAT_RETURN dapl_csp_free(DAT_CSP_HANDLE handle)
{
	return dapl_free_object(handle, DAPL_CSP, dapl_sp_destroy);
}
