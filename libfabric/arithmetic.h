/* SPDX-License-Identifier: BSD-2-Clause */
/* What the operations of fi_atomic(3) compute. */
#ifndef DATFI_ARITHMETIC_H
#define DATFI_ARITHMETIC_H

#include <rdma/fi_domain.h>

#include "libfabric/wire.h"

/* The size of every type divides this. */
#define DATFI_LARGEST_ELEMENT sizeof(long double _Complex)

/* An operation on a vector. Only the target need be aligned, and the other three may be NULL. */
struct datfi_calculation {
	enum fi_datatype datatype;
	enum fi_op op;
	size_t size; /* of each vector, in bytes */
	char *target;
	const char *operands, *compare;
	char *fetched;
};

/* These two give 0 for a type that is not known. */
size_t datfi_datatype_size(enum fi_datatype datatype);
size_t datfi_datatype_alignment(enum fi_datatype datatype);
bool datfi_atomic_is_valid(enum fi_datatype datatype, enum fi_op op,
			   enum datfi_atomic_family family);
/* Each element changes atomically with respect to every other call, and no byte around it does. */
void datfi_apply(const struct datfi_calculation *calculation);

/* How many vectors follow the part in its packet. */
static inline size_t datfi_operand_count(const struct datfi_atomic_part *part)
{
	return part->op == FI_ATOMIC_READ ? 0 : part->family == DATFI_COMPARING ? 2 : 1;
}

#endif
