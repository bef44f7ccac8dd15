/* SPDX-License-Identifier: BSD-2-Clause */
/* Questions about an IA that is given by name, answered by opening it. */
#include "dat/by_name.h"

#include "dat/handles.h"

static DAT_RETURN open_for_question(DAT_NAME_PTR name, DAT_IA_HANDLE *ia)
{
	DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;

	return dat_ia_open(name, 8, &async_evd, ia);
}

DAT_RETURN dat_open_and_query(va_list args)
{
	DAT_NAME_PTR name = va_arg(args, DAT_NAME_PTR);
	DAT_IA_HANDLE *result = va_arg(args, DAT_IA_HANDLE *);
	DAT_IA_ATTR_MASK ia_mask = va_arg(args, DAT_IA_ATTR_MASK);
	DAT_IA_ATTR *ia_attr = va_arg(args, DAT_IA_ATTR *);
	DAT_PROVIDER_ATTR_MASK provider_mask = va_arg(args, DAT_PROVIDER_ATTR_MASK);
	DAT_PROVIDER_ATTR *provider_attr = va_arg(args, DAT_PROVIDER_ATTR *);
	DAT_IA_HANDLE ia;

	if (!result)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);

	DAT_RETURN status = ia_mask || provider_mask ? open_for_question(name, &ia)
						     : dat_open_quietly(name, &ia);

	if (status != DAT_SUCCESS)
		return status;
	status = dat_ia_query(ia, NULL, ia_mask, ia_attr, provider_mask, provider_attr);
	if (status == DAT_SUCCESS)
		*result = ia;
	else
		dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
	return status;
}

static DAT_RETURN ask_related(DAT_NAME_PTR name, DAT_NAME_PTR other, DAT_HA_RELATIONSHIP *answer)
{
	DAT_BOOLEAN related = DAT_FALSE;
	DAT_IA_HANDLE ia;
	DAT_RETURN status = open_for_question(name, &ia);

	if (status != DAT_SUCCESS)
		return status;

	DAT_IA_HANDLE provider_ia = ia;
	const DAT_PROVIDER *provider = dat_ia_provider(&provider_ia);

	*answer = DAT_HA_UNKNOWN;
	if (provider && provider->ia_ha_related_func &&
	    provider->ia_ha_related_func(provider_ia, other, &related) == DAT_SUCCESS)
		*answer = related ? DAT_HA_TRUE : DAT_HA_FALSE;
	return dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG);
}

DAT_RETURN dat_registry_providers_related(DAT_NAME_PTR first, DAT_NAME_PTR second,
					  DAT_HA_RELATIONSHIP *relationship)
{
	DAT_HA_RELATIONSHIP first_says, second_says;

	if (!first)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1);
	if (!second)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
	if (!relationship)
		return DAT_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);

	DAT_RETURN status = ask_related(first, second, &first_says);

	if (status == DAT_SUCCESS)
		status = ask_related(second, first, &second_says);
	if (status != DAT_SUCCESS)
		return status;

	if (first_says == DAT_HA_UNKNOWN)
		*relationship = second_says;
	else if (second_says == DAT_HA_UNKNOWN || second_says == first_says)
		*relationship = first_says;
	else
		*relationship = DAT_HA_CONFLICTING;
	return DAT_SUCCESS;
}
