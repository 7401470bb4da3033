// Package compat holds the tests that guard what users rely on: that recorded wire
// exchanges are still accepted, and that the README's program works from outside.
package compat
