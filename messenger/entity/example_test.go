package entity_test

import (
	"fmt"
	"log"

	"github.com/goxio/goxio/messenger/entity"
)

// One entity can have Ceph's addresses and xio's.
func ExampleParseAddrVec() {
	addrs, err := entity.ParseAddrVec("[rdma://192.0.2.1:6801,v2:192.0.2.1:6800/42]")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(entity.OSD(3), "shows Ceph", addrs.Only(entity.KindV2))
	// Output: osd.3 shows Ceph v2:192.0.2.1:6800/42
}
