package cephconf_test

import (
	"fmt"
	"log"

	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

func ExampleParse() {
	const file = `
[global]
mon host = 192.0.2.1, [v2:192.0.2.2:3300,v1:192.0.2.2:6789]
[osd]
log file = /var/log/$cluster-$name.log
`
	conf, err := cephconf.Parse([]byte(file), "ceph.conf", cephx.Name{Type: entity.TypeOSD, ID: "3"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(conf.Monitors())
	fmt.Println(conf.Get("log_file"))
	// Output:
	// [v2:192.0.2.1:3300 v2:192.0.2.2:3300] <nil>
	// /var/log/ceph-osd.3.log <nil>
}
