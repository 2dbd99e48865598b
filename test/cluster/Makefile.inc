## Tests of placement and of several hosts, and the stress test.
