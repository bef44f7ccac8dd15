/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps and judges the results of a cluster test. */
#include "test/dapltest/matrix.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static size_t pairs_among(size_t ranks)
{
	return ranks * (ranks - 1) / 2;
}

bool matrix_init(struct matrix *matrix, uint32_t ranks)
{
	*matrix = (struct matrix){ .size = ranks,
				   .ranks = calloc(ranks, sizeof(*matrix->ranks)),
				   .pairs = calloc(pairs_among(ranks), sizeof(*matrix->pairs)) };
	return (matrix->ranks && matrix->pairs) || fail("out of memory");
}

void matrix_free(struct matrix *matrix)
{
	for (size_t i = 0; matrix->pairs && i < pairs_among(matrix->size); i++)
		free(matrix->pairs[i].failure);
	free(matrix->pairs);
	free(matrix->ranks);
}

struct pair_record *matrix_pair(const struct matrix *matrix, uint32_t a, uint32_t b)
{
	return &matrix->pairs[pairs_among(MAX(a, b)) + MIN(a, b)];
}

void matrix_record(struct matrix *matrix, uint32_t a, uint32_t b, const struct outcome *outcome)
{
	struct pair_record *pair = matrix_pair(matrix, a, b);

	if (outcome->failure[0]) {
		pair->verdict = PAIR_FAILED;
		pair->failure = strdup(outcome->failure);
		return;
	}
	pair->verdict = PAIR_OK;
	pair->latency_ns = outcome->latency_ns;
	pair->bytes_per_second = outcome->bytes_per_second;
	memcpy(pair->link, outcome->link, sizeof(pair->link));
}

static int compare_u64(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left;
	uint64_t b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static int compare_links(const void *left, const void *right)
{
	return strcmp((*(struct pair_record *const *)left)->link,
		      (*(struct pair_record *const *)right)->link);
}

/* Where a median falls between two values it is the better one, so that one of two can be slow. */
static void mark_group(struct pair_record **group, size_t count, uint64_t *values, double factor)
{
	for (size_t i = 0; i < count; i++)
		values[i] = group[i]->latency_ns;
	qsort(values, count, sizeof(*values), compare_u64);

	uint64_t median_latency = values[(count - 1) / 2];

	for (size_t i = 0; i < count; i++)
		values[i] = group[i]->bytes_per_second;
	qsort(values, count, sizeof(*values), compare_u64);

	uint64_t median_bandwidth = values[count / 2];

	for (size_t i = 0; i < count; i++)
		if ((double)group[i]->latency_ns > (double)median_latency * factor ||
		    (double)group[i]->bytes_per_second * factor < (double)median_bandwidth)
			group[i]->verdict = PAIR_SLOW;
}

bool matrix_mark_slow(struct matrix *matrix, double factor)
{
	size_t total = pairs_among(matrix->size);
	struct pair_record **measured = calloc(total, sizeof(struct pair_record *));
	uint64_t *values = calloc(total, sizeof(*values));
	bool ok = (measured && values) || fail("out of memory");
	size_t count = 0;

	for (size_t i = 0; ok && i < total; i++)
		if (matrix->pairs[i].verdict == PAIR_OK)
			measured[count++] = &matrix->pairs[i];
	if (count)
		qsort(measured, count, sizeof(struct pair_record *), compare_links);
	for (size_t start = 0, end = 1; start < count; end++) {
		if (end < count && !strcmp(measured[end]->link, measured[start]->link))
			continue;
		mark_group(measured + start, end - start, values, factor);
		start = end;
	}
	free(values);
	free(measured);
	return ok;
}

uint32_t matrix_count(const struct matrix *matrix, enum verdict verdict)
{
	uint32_t count = 0;

	for (size_t i = 0; i < pairs_among(matrix->size); i++)
		count += matrix->pairs[i].verdict == verdict;
	return count;
}

bool matrix_passed(const struct matrix *matrix)
{
	for (uint32_t rank = 0; rank < matrix->size; rank++)
		if (matrix->ranks[rank].fault[0])
			return false;
	return !matrix_count(matrix, PAIR_FAILED) && !matrix_count(matrix, PAIR_UNTESTED);
}
