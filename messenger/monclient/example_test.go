package monclient_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/monclient"
)

// This runs a command and follows the OSD map for a minute. It needs a cluster.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	mons, err := monclient.Open(ctx, "", cephx.Name{}) // ceph.conf in its usual places, as client.admin
	if err != nil {
		log.Fatal(err)
	}
	defer mons.Close()

	reply, err := mons.Command(ctx, monclient.Command{Prefix: "status", Repeatable: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", reply.Output)

	for update, err := range mons.Subscribe(ctx, monclient.OSDMaps, 0) {
		if err != nil {
			break
		}
		fmt.Println("epoch", update.Epoch)
	}
}
