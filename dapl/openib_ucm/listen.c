/* SPDX-License-Identifier: BSD-2-Clause */
/* Service points. Each IA has its own ports, so its lists of service points are all the state. */
#include "dapl/openib_ucm/ucm.h"

#include <errno.h>

/* dat_psp_create_any chooses ports that the reference can name, and above the well-known ones. */
#define FIRST_CHOSEN_PORT 1024
#define CHOSEN_PORTS (UCM_NARROW_PORT_MASK + 1 - FIRST_CHOSEN_PORT)

/* Service points come and go only under the control lock. */
static struct dapl_sp *find(struct dapl_ia *ia, uint32_t port, uint32_t mask)
{
	for (int kind = DAPL_PSP; kind <= DAPL_RSP; kind++) {
		dapl_list_for_each (link, &ia->objects[kind]) {
			struct dapl_sp *sp = container_of(link, struct dapl_sp, object.link);

			if (!((ucm_port_of(sp->qual) ^ port) & mask))
				return sp;
		}
	}
	return NULL;
}

struct dapl_sp *ucm_find_listener(const struct ucm_ia *ucm, const struct cm_message *request)
{
	struct dapl_sp *sp = find(ucm->via->ia, ucm_target_port(request), UCM_PORT_MASK);

	if (sp || (request->flags & CM_WIDE_PORTS))
		return sp;
	return find(ucm->via->ia, ucm_target_port(request), UCM_NARROW_PORT_MASK);
}

DAT_RETURN ucm_listen(struct dapl_sp *sp)
{
	struct dapl_ia *ia = sp->object.ia;
	struct ucm_ia *ucm = ucm_ia_of(ia->impl);

	if (sp->qual)
		return dapl_return_of_errno(
			find(ia, ucm_port_of(sp->qual), UCM_PORT_MASK) ? EADDRINUSE : 0);
	for (uint32_t i = 0; i < CHOSEN_PORTS; i++) {
		sp->qual = FIRST_CHOSEN_PORT + ucm->last_port++ % CHOSEN_PORTS;
		if (!find(ia, ucm_port_of(sp->qual), UCM_NARROW_PORT_MASK))
			return DAT_SUCCESS;
	}
	return DAPL_ERROR(DAT_CONN_QUAL_UNAVAILABLE, DAT_NO_SUBTYPE);
}
