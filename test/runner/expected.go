package main

import (
	"regexp"
	"slices"
	"strings"
)

// A skip allows the tests whose names match to be skipped, if their reason has these words.
type skip struct{ tests, reason string }

var expected = []skip{
	// Another target runs these.
	{"^Test[^/]*Guest", "needs Soft-RoCE"},
	{"", "run `make rdma-check`"},
	{"", "run make interop"},

	// This one writes a sample, and checks nothing.
	{"", "give -record FILE"},

	// These scenarios mean nothing on some transports, and run on the others.
	{"^Test(TLS|InMemory|Conformance)/", "no other process can reach this network"},
	{"^Test(TLS|InMemory|Conformance)/", "allocates"},

	// A correct host may have, or lack, what these need.
	{"", "this host has RDMA"},
	{"", "this host's RDMA address"},
	{"", "this host lacks the address"},
	{"", "there is no IPv6 loopback"},
	{"^TestTheReleasedBuild", "this checkout has no history"},
	{"^TestTheReleasedBuild", "lets no process reach"},
}

func isExpected(t test, reason string) bool {
	return slices.ContainsFunc(expected, func(s skip) bool {
		return strings.Contains(reason, s.reason) && regexp.MustCompile(s.tests).MatchString(t.name)
	})
}
