package main

import (
	"strings"
	"testing"
)

func TestFetchesEveryBlock(t *testing.T) {
	var out strings.Builder
	if err := run(&out, "tcp://127.0.0.1:0"); err != nil {
		t.Fatal(err)
	}
	if want := "fetched 2000 blocks of 32 KiB over tcp"; !strings.HasPrefix(out.String(), want) {
		t.Errorf("printed %q, want %q", out.String(), want)
	}
}
