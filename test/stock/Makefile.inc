stock_tests = \
	test/stock/debian-provider.sh \
	test/stock/debian-registry.sh \
	test/stock/shm.sh \
	test/stock/tcp.sh
TESTS += $(stock_tests)
EXTRA_DIST += $(stock_tests) test/stock/run
