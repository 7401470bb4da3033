package cephx

import (
	"bytes"
	"encoding/base64"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/goxio/goxio/messenger/entity"
)

func TestKeysAsCephReadsThem(t *testing.T) {
	const key = "AQAAAAAAAAAAABAA////AwQFBgcICQoLDA0O+w=="
	for _, text := range []string{key, key + "=", key + "AAAA", key[:len(key)-2], strings.NewReplacer("+", "-", "/", "_").Replace(key)} {
		if got, err := ParseKey(text); err != nil || got.Base64() != key {
			t.Errorf("%s: got %s, %v", text, got.Base64(), err)
		}
	}
	for text, want := range map[string]string{
		"AAAAAAAAAAAAAAAA":                         "key is empty",
		"AQAAAAAAAAAAAAAA":                         "key is empty",
		"AQAAAAAAAAAAAA8AAAECAwQFBgcICQoLDA0O":     "aes key has 15 bytes, not 16",
		"BwAAAAAAAAAAABAAAAECAwQFBgcICQoLDA0ODw==": "key has the unknown cipher 7",
	} {
		if _, err := ParseKey(text); err == nil || err.Error() != want {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestLongAESKeyMeansItsFirstSixteenBytes(t *testing.T) {
	c := newCluster(t, AES, AES)
	for _, extra := range []int{1, 8, 16, 64} {
		text := makeKey(AES, time.Time{}, append(bytes.Clone(c.admin.key.bytes()), randomBytes(extra)...)).Base64()
		long := must(ParseKey(text))
		if _, err := handshake(must(NewStore(adminName, long)), c.mon); err != nil || long.Base64() != text {
			t.Errorf("%d bytes: %v", len(must(base64.StdEncoding.DecodeString(text))), err)
		}
	}
}

func TestForksLeaveTheStoreAloneUntilOneIsAdopted(t *testing.T) {
	c := newCluster(t, AES, AES)
	store := must(NewStore(adminName, c.admin.key))
	winner, loser := store.Fork(), store.Fork()
	id := must(handshake(winner, c.mon)).GlobalID
	if must(handshake(loser, c.mon)); store.GlobalID() != 0 {
		t.Fatal("a fork's login reached the store")
	}
	store.Adopt(winner)
	if got := must(handshake(store, c.osd)); got.GlobalID != id {
		t.Errorf("the OSD sees global id %d, not %d", got.GlobalID, id)
	}
}

func TestKeyOfARunningStoreIsReplaced(t *testing.T) {
	c := newCluster(t, AES, AES)
	id, fresh := c.admin.GlobalID(), NewKey(AES256K)
	c.keyring[adminName] = Entry{Key: fresh}
	c.authority.SetKeyring(c.keyring)
	if _, err := handshake(c.admin, c.mon); !errors.Is(err, ErrDenied) {
		t.Fatalf("with the old key: %v", err)
	}
	if c.admin.SetKey(Key{}) == nil || c.admin.SetKey(fresh) != nil {
		t.Fatal("SetKey takes no key, or refuses a good one")
	}
	if got, err := handshake(c.admin, c.mon); err != nil || got.GlobalID != id {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestKeylessStoreProvesNothing(t *testing.T) {
	if _, err := NewKeylessStore(adminName).Dial(entity.TypeMon); !errors.Is(err, ErrDenied) {
		t.Errorf("got %v", err)
	}
}

// A time with a monotonic reading would be compared by a clock that stops during a suspend.
func TestTicketsAreDatedByTheWallClock(t *testing.T) {
	c := newCluster(t, AES, AES)
	c.ask(t, c.osd, must(c.osd.RequestTickets()))
	due := c.osd.Due()
	for _, at := range []time.Time{due.Login, due.Tickets, due.Secrets} {
		if at.IsZero() || strings.Contains(at.String(), "m=") {
			t.Errorf("due at %v", at)
		}
	}
}
