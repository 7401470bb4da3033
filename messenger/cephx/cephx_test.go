package cephx

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

var (
	monName   = Name{entity.TypeMon, ""}
	osdName   = Name{entity.TypeOSD, "0"}
	adminName = Name{entity.TypeClient, "admin"}
)

type cluster struct {
	keyring         Keyring
	authority       *Authority
	mon, osd, admin *Store
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// newCluster returns an OSD and a client that have logged in, the OSD with its secrets.
func newCluster(t testing.TB, daemonKeys, clientKeys KeyType) *cluster {
	c := &cluster{keyring: Keyring{
		monName:   {Key: NewKey(daemonKeys)},
		osdName:   {Key: NewKey(daemonKeys)},
		adminName: {Key: NewKey(clientKeys), Caps: map[string]string{"mon": "allow r", "osd": "allow rw"}},
	}}
	c.authority = NewAuthority(AuthorityConfig{Keyring: c.keyring})
	c.mon = must(c.authority.Store(monName))
	c.osd, c.admin = must(NewStore(osdName, c.keyring[osdName].Key)), must(NewStore(adminName, c.keyring[adminName].Key))
	must(handshake(c.osd, c.mon))
	must(handshake(c.admin, c.mon))
	c.ask(t, c.osd, c.osd.RequestSecrets())
	return c
}

func (c *cluster) ask(t testing.TB, s *Store, request []byte) {
	t.Helper()
	if err := s.HandleReply(must(c.authority.HandleRequest(Identity{Name: s.name}, request))); err != nil {
		t.Fatal(err)
	}
}

func handshake(from, to *Store) (Identity, error) {
	client, err := from.Dial(to.name.Type)
	if err != nil {
		return Identity{}, err
	}
	server := to.Accept(true)
	challenge, _, err := server.Step(client.Request())
	if err != nil {
		return Identity{}, err
	}
	reply, theirs, err := server.Step(must(client.Answer(challenge)))
	if err != nil {
		return Identity{}, err
	}
	ours := must(client.Finish(theirs.Peer.GlobalID, reply))
	if len(ours.ConnectionSecret) != 64 || !bytes.Equal(ours.ConnectionSecret, theirs.ConnectionSecret) ||
		!bytes.Equal(ours.SessionKey.Sign(reply), theirs.SessionKey.Sign(reply)) {
		return Identity{}, errors.New("the two ends hold different keys")
	}
	client.Commit()
	return *theirs.Peer, nil
}

func wantDenied(t *testing.T, err error, cause string) {
	t.Helper()
	if !errors.Is(err, ErrDenied) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want a denial for %q", err, cause)
	}
}

func TestKnownProofs(t *testing.T) {
	secret := make([]byte, 32)
	for i := range secret {
		secret[i] = byte(i)
	}
	for kind, want := range map[KeyType]uint64{AES: 0x8fcf259dac68ed2c, AES256K: 0xc09ea0cb8662ac0a} {
		if got := makeKey(kind, time.Time{}, secret[:secretSizes[kind]]).proof(1, 2); got != want {
			t.Errorf("%v: got %#x, want %#x", kind, got, want)
		}
	}
}

// The vector is from RFC 8009, appendix A.
func TestKnownAES256KCiphertext(t *testing.T) {
	unhex := func(s string) []byte { return must(hex.DecodeString(s)) }
	secret := unhex("6d404d37faf79f9df0d33568d320669800eb4836472ea8a026d16b7182460c52")
	got := encryptCTS(secret, 2, unhex("b80d3251c1f6471494256ffe712d0b9a"), unhex("000102030405"))
	if want := unhex("4ed7b37c2bcac8f74f23c1cf07e62bc7b75fb3f637b9f559c7f664f69eab7b6092237526ea0d1f61cb20d69d10f2"); !bytes.Equal(got, want) {
		t.Errorf("got %x", got)
	}
}

func TestSealAtEveryLength(t *testing.T) {
	for kind := range secretSizes {
		key := NewKey(kind)
		for n := range 70 {
			want := randomBytes(n)
			sealed := key.seal(useChallenge, func(e *denc.Encoder) { e.Raw(want) })
			var got []byte
			read := func(d *denc.Decoder) { got = d.Raw(d.Remaining()) }
			if err := key.open(useChallenge, sealed, read); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("%v, %d bytes: %v", kind, n, err)
			}
			if NewKey(kind).open(useChallenge, sealed, read) == nil {
				t.Fatalf("%v: another key opens it", kind)
			}
		}
	}
}

func TestKeysAreNeverPrinted(t *testing.T) {
	key := makeKey(AES, time.Time{}, bytes.Repeat([]byte{0x77}, 16))
	for _, v := range []any{key, Entry{Key: key}, must(NewStore(adminName, key))} {
		if s := fmt.Sprintf("%v %+v %#v", v, v, v); strings.Contains(s, "119 119") || strings.Contains(s, "0x77, 0x77") {
			t.Errorf("the secret shows in %s", s)
		}
	}
	if again := must(ParseKey(key.Base64())); !bytes.Equal(again.bytes(), key.bytes()) {
		t.Error("the key changed in a keyring")
	}
}

func TestDaemonsSeeNameAndCaps(t *testing.T) {
	for _, kinds := range [][2]KeyType{{AES, AES}, {AES256K, AES256K}, {AES, AES256K}, {AES256K, AES}} {
		c := newCluster(t, kinds[0], kinds[1])
		id := c.admin.GlobalID()
		for to, caps := range map[*Store]string{c.osd: "allow rw", c.mon: "allow r"} {
			if got, err := handshake(c.admin, to); err != nil || got != (Identity{adminName, id, caps, false}) {
				t.Errorf("%v at %v: got %+v, %v", kinds, to.name, got, err)
			}
		}
		if got, err := handshake(must(NewStore(monName, c.keyring[monName].Key)), c.mon); err != nil || !got.AllowAll {
			t.Errorf("between monitors: got %+v, %v", got, err)
		}
	}
}

func TestLoginToADaemonWithoutMonitor(t *testing.T) {
	c := newCluster(t, AES256K, AES256K)
	client := must(NewStore(adminName, c.keyring[adminName].Key))
	if got, err := handshake(client, must(c.authority.Store(osdName))); err != nil || got.Caps != "allow rw" || client.GlobalID() != 0 {
		t.Errorf("got %+v, %v", got, err)
	}
	_, err := handshake(client, c.osd)
	wantDenied(t, err, "takes no logins")
}

func TestBadLogins(t *testing.T) {
	c := newCluster(t, AES, AES)
	_, err := handshake(must(NewStore(adminName, NewKey(AES))), c.mon)
	wantDenied(t, err, "client.admin has the wrong key")
	_, err = handshake(must(NewStore(Name{entity.TypeClient, "x"}, NewKey(AES))), c.mon)
	wantDenied(t, err, "not in the keyring")
	c.admin.held.globalID = c.osd.GlobalID()
	_, err = handshake(c.admin, c.mon)
	wantDenied(t, err, "claims global id")
	_, err = c.authority.HandleRequest(Identity{Name: adminName}, c.admin.RequestSecrets())
	wantDenied(t, err, "not served")
}

func TestBadAuthorizers(t *testing.T) {
	for kind := range secretSizes {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, kind, kind)
			first := func(request []byte) error {
				_, _, err := c.osd.Accept(false).Step(request)
				return err
			}
			client := must(c.admin.Dial(entity.TypeOSD))
			request := client.Request()
			challenge, _, _ := c.osd.Accept(false).Step(request)
			answer := must(client.Answer(challenge))

			for _, opening := range [][]byte{request, answer} {
				again := c.osd.Accept(false)
				if _, result, err := again.Step(opening); result != nil || err != nil {
					t.Fatalf("no challenge: %v, %v", result, err)
				}
				_, _, err := again.Step(answer)
				wantDenied(t, err, "replay")
			}

			wantDenied(t, first(must(newCluster(t, kind, kind).admin.Dial(entity.TypeOSD)).Request()), "another key")
			otherID := slices.Clone(request)
			otherID[1]++
			wantDenied(t, first(otherID), "claims global id")
			client.ticket.sessionKey = NewKey(kind)
			wantDenied(t, first(client.Request()), "authorizer of client.admin")
			wantDenied(t, first(must(c.mon.Dial(entity.TypeMon)).Request()), "for the service mon")

			time.Sleep(time.Hour + time.Second)
			wantDenied(t, first(request), "expired")
			if _, err := c.admin.Dial(entity.TypeOSD); !errors.Is(err, ErrNoTicket) {
				t.Errorf("dial with an expired ticket: %v", err)
			}
		})
	}
}

func TestRenewingWhenDueLastsForAWeek(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, AES256K, AES256K)
		id := c.admin.GlobalID()
		for range 7 * 24 * 6 {
			time.Sleep(10 * time.Minute)
			for _, s := range []*Store{c.admin, c.osd} {
				due := s.Due()
				reached := func(at time.Time) bool { return !at.IsZero() && !time.Now().Before(at) }
				if reached(due.Login) {
					must(handshake(s, c.mon))
				}
				if reached(due.Tickets) {
					c.ask(t, s, must(s.RequestTickets()))
				}
				if reached(due.Secrets) {
					c.ask(t, s, s.RequestSecrets())
				}
			}
			if got, err := handshake(c.admin, c.osd); err != nil || got.GlobalID != id {
				t.Fatalf("at %v: got %+v, %v", time.Now(), got, err)
			}
		}
		if n := newest(c.osd.secrets); n < 7*24 {
			t.Errorf("only %d secrets in a week", n)
		}
	})
}

// FuzzHandshake gives every step of both ends bytes of the fuzzer's choice. None
// can answer a fresh challenge, so none may end in a result.
func FuzzHandshake(f *testing.F) {
	c := newCluster(f, AES, AES256K)
	for _, to := range []*Store{c.mon, c.osd} {
		client, server := must(c.admin.Dial(to.name.Type)), to.Accept(true)
		challenge, _, _ := server.Step(client.Request())
		f.Add(client.Request(), must(client.Answer(challenge)))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		for _, to := range []*Store{c.mon, c.osd} {
			server := to.Accept(true)
			for _, request := range [][]byte{first, second} {
				if _, result, _ := server.Step(request); result != nil {
					t.Fatalf("%v let in %+v", to.name, result.Peer)
				}
			}
			client := must(c.admin.Dial(to.name.Type))
			_, _ = client.Answer(first)
			if _, err := client.Finish(1, second); err == nil {
				t.Fatal("the client accepted a made-up reply")
			}
		}
	})
}

// FuzzTickets seals the fuzzer's bytes with the right keys, to reach the decoders behind them.
func FuzzTickets(f *testing.F) {
	c := newCluster(f, AES, AES)
	key := c.osd.key
	f.Add(denc.Encode(c.osd.secrets.encode))
	f.Add(denc.Encode(func(e *denc.Encoder) { c.osd.held.tickets.encode(e, key, nil) }))
	_ = key.open(useTicketInfo, ticketInfo{Identity: Identity{Name: osdName, Caps: "x"}, sessionKey: key}.seal(1, key).sealed,
		func(d *denc.Decoder) { f.Add(d.Raw(d.Remaining())) })
	f.Fuzz(func(t *testing.T, plain []byte) {
		sealed := key.seal(0, func(e *denc.Encoder) { e.Raw(plain) })
		if info, err := (blob{1, sealed}).open(key); err == nil && (info.sessionKey.kind == 0 || !info.Name.Type.Valid()) {
			t.Fatalf("a ticket without key or name was accepted: %+v", info)
		}
		decodeTickets(denc.NewDecoder(plain), key, nil, time.Now())
		s := must(NewStore(osdName, key))
		_ = s.takeSecrets(sealed)
		_ = s.HandleReply(plain)
		_, _ = c.authority.HandleRequest(Identity{Name: osdName}, plain)
	})
}
