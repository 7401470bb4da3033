package cephx

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/goxio/goxio/messenger/denc"
)

// A KeyType selects a cipher. Types may be mixed within one login.
type KeyType uint16

const (
	// AES is AES-128-CBC, the only type before Ceph 19.2.6.
	AES KeyType = 1
	// AES256K is aes256-cts-hmac-sha384-192 of RFC 8009, the only type that a new Ceph 20 cluster allows.
	AES256K KeyType = 2
)

var secretSizes = map[KeyType]int{AES: 16, AES256K: 32}

// String returns Ceph's name for t.
func (t KeyType) String() string {
	switch t {
	case AES:
		return "aes"
	case AES256K:
		return "aes256k"
	}
	return fmt.Sprintf("type(%d)", uint16(t))
}

// A Key is a secret. Printing or logging one never shows it.
type Key struct {
	kind    KeyType
	created time.Time
	// A function, because fmt prints the unexported fields of a struct that holds a Key.
	secret func() []byte
}

func makeKey(kind KeyType, created time.Time, secret []byte) Key {
	return Key{kind, created, func() []byte { return secret }}
}

// NewKey returns a random key. It panics unless t is AES or AES256K.
func NewKey(t KeyType) Key {
	size, ok := secretSizes[t]
	if !ok {
		panic("cephx: NewKey of unknown " + t.String())
	}
	return makeKey(t, time.Now(), randomBytes(size))
}

// ParseKey reads a key as it stands in a keyring. Like Ceph, it takes both alphabets
// of base64, and stops at the padding.
func ParseKey(text string) (Key, error) {
	text, _, _ = strings.Cut(text, "=")
	raw, err := base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(text))
	if err != nil {
		return Key{}, fmt.Errorf("key is not base64: %w", err)
	}
	d := denc.NewDecoder(raw)
	k := decodeKey(d)
	if errors.Is(d.Err(), denc.ErrTruncated) {
		return Key{}, errors.New("key is cut short")
	}
	return k, d.Err()
}

// Type returns the key's cipher, or 0 for the zero Key.
func (k Key) Type() KeyType { return k.kind }

// Base64 returns the key, secret included, as it stands in a keyring.
func (k Key) Base64() string { return base64.StdEncoding.EncodeToString(denc.Encode(k.encode)) }

// Format prints the key's type alone.
func (k Key) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "cephx.Key("+k.kind.String()+")") }

func (k Key) bytes() []byte {
	if k.secret == nil {
		return nil
	}
	return k.secret()
}

func (k Key) encode(e *denc.Encoder) {
	e.U16(uint16(k.kind))
	e.Time(k.created)
	e.U16(uint16(len(k.bytes())))
	e.Raw(k.bytes())
}

func decodeKey(d *denc.Decoder) Key {
	kind, created := KeyType(d.U16()), d.Time()
	secret := d.Raw(int(d.U16()))
	switch size, known := secretSizes[kind]; {
	case kind == 0 || len(secret) == 0:
		d.Fail(errors.New("key is empty"))
	case !known:
		d.Fail(fmt.Errorf("key has the unknown cipher %d", kind))
	case len(secret) < size: // Ceph takes a longer one.
		d.Fail(fmt.Errorf("%v key has %d bytes, not %d", kind, len(secret), size))
	}
	if d.Err() != nil {
		return Key{}
	}
	return makeKey(kind, created, slices.Clone(secret))
}

func randomBytes(n int) []byte {
	p := make([]byte, n)
	rand.Read(p)
	return p
}

func randomU64() uint64 { return denc.NewDecoder(randomBytes(8)).U64() }
