package admin_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/goxio/goxio/observe/admin"
	"github.com/goxio/goxio/xio"
)

// While the socket is open, `xioctl status PATH` shows the endpoint.
func ExampleListen() {
	endpoint, err := xio.New(xio.Config{Name: "osd.3"})
	if err != nil {
		log.Fatal(err)
	}
	defer endpoint.Close()

	path := filepath.Join(os.TempDir(), fmt.Sprintf("osd-%d.asok", os.Getpid()))
	socket, err := admin.Listen(path, admin.Config{Endpoints: []*xio.Endpoint{endpoint}})
	if err != nil {
		log.Fatal(err)
	}
	defer socket.Close()

	if file, err := os.Stat(path); err == nil {
		fmt.Println(file.Mode())
	}
	// Output: Srw-------
}
