//go:build !linux

package mempool

import "errors"

func mapHuge(length int) (memory []byte, kind pageKind, fallback, err error) {
	memory, err = mapOrdinary(length)
	return memory, ordinaryPages, errors.New("huge pages need Linux"), err
}
