/* SPDX-License-Identifier: BSD-2-Clause */
/* Address vectors. Maps and tables alike give out the lowest free index. */
#include <stdio.h>
#include <stdlib.h>

#include "libfabric/internal.h"

#define FIRST_CAPACITY 16

static struct datfi_av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct datfi_av, fid);
}

const struct datfi_name *datfi_av_name(const struct datfi_av *av, fi_addr_t address)
{
	return address < av->capacity && av->entries[address] ? &av->entries[address]->name : NULL;
}

fi_addr_t datfi_av_address(struct datfi_av *av, const struct datfi_name *name)
{
	struct datfi_node *node = datfi_map_find(&av->by_name, datfi_name_key(name));

	return node ? container_of(node, struct datfi_av_entry, node)->address : FI_ADDR_NOTAVAIL;
}

static bool find_free_index(struct datfi_av *av)
{
	size_t capacity = av->capacity ? 2 * av->capacity : FIRST_CAPACITY;
	struct datfi_av_entry **entries;

	while (av->first_free < av->capacity && av->entries[av->first_free])
		av->first_free++;
	if (av->first_free < av->capacity)
		return true;
	entries = realloc(av->entries, capacity * sizeof(struct datfi_av_entry *));
	if (!entries)
		return false;
	av->entries = entries;
	while (av->capacity < capacity)
		entries[av->capacity++] = NULL;
	return true;
}

/* Returns 0 or an errno. */
static int insert_one(struct datfi_av *av, const void *bytes, fi_addr_t *address)
{
	struct datfi_av_entry *entry;
	struct datfi_name name;

	*address = FI_ADDR_NOTAVAIL;
	memcpy(&name, bytes, sizeof(name));
	if (!datfi_name_is_valid(&name)) {
		datfi_warn(
			FI_LOG_AV,
			"an address did not come from fi_getname, and so lacks an endpoint's secret\n");
		return FI_EADDRNOTAVAIL;
	}
	if (!find_free_index(av) || !(entry = malloc(sizeof(*entry))))
		return FI_ENOMEM;
	entry->name = name;
	*address = entry->address = av->first_free;
	av->entries[entry->address] = entry;
	datfi_map_add(&av->by_name, &entry->node, datfi_name_key(&name));
	return 0;
}

static int av_insert(struct fid_av *fid, const void *names, size_t count, fi_addr_t *addresses,
		     uint64_t flags, void *context)
{
	int *errors = flags & FI_SYNC_ERR ? context : NULL;
	struct datfi_av *av = av_of(fid);
	int inserted = 0;

	if (flags & ~(FI_MORE | FI_SYNC_ERR))
		return -FI_EBADFLAGS;
	if (count && !names)
		return -FI_EINVAL;
	datfi_lock(av->domain);
	for (size_t i = 0; i < count; i++) {
		fi_addr_t address;
		int error = insert_one(av, (const char *)names + i * sizeof(struct datfi_name),
				       &address);

		inserted += !error;
		if (addresses)
			addresses[i] = address;
		if (errors)
			errors[i] = error;
	}
	datfi_unlock(av->domain);
	return inserted;
}

/* An address cannot be made from a host and a port, as it needs the endpoint's secret. */
static int av_insertsvc(struct fid_av *av UNUSED, const char *node UNUSED,
			const char *service UNUSED, fi_addr_t *address UNUSED,
			uint64_t flags UNUSED, void *context UNUSED)
{
	return -FI_ENOSYS;
}

static int av_insertsym(struct fid_av *av, const char *node, size_t node_count UNUSED,
			const char *service, size_t service_count UNUSED, fi_addr_t *addresses,
			uint64_t flags, void *context)
{
	return av_insertsvc(av, node, service, addresses, flags, context);
}

/* A peer keeps its connection, and its messages can still be received. */
static void remove_one(struct datfi_av *av, fi_addr_t address)
{
	struct datfi_ep *ep;

	LIST_FOREACH (ep, &av->endpoints, av_link)
		datfi_peer_unaddress(ep, address);
	datfi_map_remove(&av->by_name, &av->entries[address]->node);
	free(av->entries[address]);
	av->entries[address] = NULL;
	av->first_free = datfi_min(av->first_free, address);
}

static int av_remove(struct fid_av *fid, fi_addr_t *addresses, size_t count, uint64_t flags)
{
	struct datfi_av *av = av_of(fid);
	int result = 0;

	if (flags)
		return -FI_EBADFLAGS;
	datfi_lock(av->domain);
	for (size_t i = 0; i < count; i++) {
		if (datfi_av_name(av, addresses[i]))
			remove_one(av, addresses[i]);
		else
			result = -FI_EINVAL;
	}
	datfi_unlock(av->domain);
	return result;
}

static int av_lookup(struct fid_av *fid, fi_addr_t address, void *buffer, size_t *size)
{
	struct datfi_av *av = av_of(fid);
	const struct datfi_name *name;

	datfi_lock(av->domain);
	name = datfi_av_name(av, address);
	if (name)
		datfi_name_copy(name, buffer, size);
	datfi_unlock(av->domain);
	return name ? 0 : -FI_EINVAL;
}

static const char *av_straddr(struct fid_av *av UNUSED, const void *bytes, char *buffer,
			      size_t *size)
{
	struct datfi_name name;

	memcpy(&name, bytes, sizeof(name));
	*size = (size_t)snprintf(buffer, *size, "fi_addr_dat://%s", DATFI_NAME_TEXT(&name)) + 1;
	return buffer;
}

static int av_close(struct fid *fid)
{
	struct datfi_av *av = container_of(fid, struct datfi_av, fid.fid);
	int result;

	if (datfi_is_inherited(av->domain))
		return 0;
	result = datfi_domain_release(av->domain, &av->users);
	if (result)
		return result;
	for (size_t i = 0; i < av->capacity; i++)
		free(av->entries[i]);
	free(av->entries);
	datfi_map_free(&av->by_name);
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = DATFI_FID_OPS(av_close, datfi_no_bind, datfi_no_control);

static struct fi_ops_av av_ops = {
	.size = sizeof(struct fi_ops_av),
	.insert = av_insert,
	.insertsvc = av_insertsvc,
	.insertsym = av_insertsym,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
};

int datfi_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
		  void *context)
{
	struct datfi_av *av;

	if (!attr || (unsigned int)attr->type > FI_AV_TABLE)
		return -FI_EINVAL;
	/* Neither shared nor asynchronous vectors are supported. */
	if (attr->name || (attr->flags & ~FI_SYMMETRIC))
		return -FI_ENOSYS;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->domain = container_of(domain, struct datfi_domain, fid);
	av->fid = (struct fid_av){ { FI_CLASS_AV, context, &av_fid_ops }, &av_ops };
	datfi_domain_hold(av->domain);
	*opened = &av->fid;
	return 0;
}
