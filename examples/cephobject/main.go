// Command cephobject writes a file to an object in a Ceph pool, reads the object
// back and compares the two. It talks to the monitors and to an OSD in pure Go.
//
//	go run ./examples/cephobject [-c CONF] [-n NAME] POOL OBJECT FILE
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/monclient"
)

func main() {
	conf := flag.String("c", "", "the ceph.conf to use (default: $CEPH_CONF, or Ceph's usual places)")
	name := flag.String("n", "", "the entity to log in as (default: as in $CEPH_ARGS, or client.admin)")
	timeout := flag.Duration("timeout", time.Minute, "how long to go on trying")
	if flag.Parse(); flag.NArg() != 3 {
		fmt.Fprintln(os.Stderr, "usage: cephobject [-c CONF] [-n NAME] POOL OBJECT FILE")
		os.Exit(2)
	}
	ctx, cancel := context.WithTimeout(context.Background(), *timeout)
	err := run(ctx, *conf, *name, flag.Arg(0), flag.Arg(1), flag.Arg(2))
	if cancel(); err != nil {
		fmt.Fprintln(os.Stderr, "cephobject:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, conf, user, pool, object, file string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	var name cephx.Name
	if user != "" {
		if name, err = cephx.ParseName(user); err != nil {
			return err
		}
	}
	mon, err := monclient.Open(ctx, conf, name)
	if err != nil {
		return err
	}
	defer mon.Close()

	c, err := newClient(mon, nil)
	if err != nil {
		return err
	}
	defer c.messenger.Close()

	if _, err := c.do(ctx, pool, object, op{code: opWriteFull, length: len(data), data: data}); err != nil {
		return fmt.Errorf("write %s: %w", object, err)
	}
	back, err := c.do(ctx, pool, object, op{code: opRead, length: len(data)})
	if err != nil {
		return fmt.Errorf("read %s: %w", object, err)
	}
	if !bytes.Equal(back, data) {
		return errors.New("the object read back differs from the file")
	}
	fmt.Printf("wrote %d bytes to %s/%s and read them back, with %d retries\n", len(data), pool, object, c.retries)
	return nil
}
