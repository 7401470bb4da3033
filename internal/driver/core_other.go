//go:build !linux

package driver

func yieldCore()  {}
func changeCore() {}
