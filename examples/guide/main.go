// Guide is the code of docs/guide.md. Its argument names the step to run.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
)

var certs = flag.String("certs", ".", "the directory with the certificates of the step tls")

var steps = map[string]func(context.Context){
	"calls": calls, "stream": stream, "cut": cut, "tls": secure, "messenger": daemon, "stall": stall,
}

func main() {
	flag.Parse()
	step := steps[flag.Arg(0)]
	if step == nil || flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: guide [-certs DIR] calls|stream|cut|tls|messenger|stall")
		os.Exit(2)
	}
	step(context.Background())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
