//go:build !linux

package msgr2

import "golang.org/x/sys/unix"

func sysRead(fd uintptr, p []byte) (int, error) { return unix.Read(int(fd), p) }

func sysWrite(fd uintptr, pieces [][]byte) (int, error) { return unix.Writev(int(fd), pieces) }
