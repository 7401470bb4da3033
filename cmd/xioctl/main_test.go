package main

import (
	"fmt"
	"strings"
	"testing"
)

// The tests against real monitors are in test/interop.

func TestWrongCalls(t *testing.T) {
	for args, want := range map[string]string{
		"ceph":                           "2 xioctl: expected",
		"ceph --mode fast status":        "2 xioctl: --mode must be one of",
		"ceph status --format":           "2 xioctl: --format",
		"ceph status -f csv":             "2 xioctl: --format must be one of",
		"ceph -n admin status":           `2 xioctl: entity name "admin"`,
		"ceph -c testdata/absent status": "1 xioctl: no Ceph configuration: file does not exist: testdata/absent",
	} {
		var out strings.Builder
		status := run(t.Context(), strings.Fields(args), console{nil, &out, &out})
		if got := fmt.Sprint(status, " ", &out); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s", args, got)
		}
	}
}
