package rdmalab

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/goxio/goxio/internal/transport"
	"github.com/goxio/goxio/internal/transport/rdma"
	"github.com/goxio/goxio/internal/verbs/verbstest"
	"github.com/goxio/goxio/xio"
)

// Each case gives the options of the two addresses, the two settings, and the class that wins.
var classCases = []struct {
	dial, listen     string
	dialler, service uint8
	want             uint8
}{
	{want: 0},
	{dial: "&tos=104", want: 104},
	{dialler: 96, want: 96},
	{dial: "&tos=0", dialler: 96, service: 32, want: 0},
	{listen: "?tos=136", service: 32, want: 136},
	{service: 32, want: 32},
	{dial: "&tos=104", listen: "?tos=136", want: 104},
}

func TestTrafficClass(t *testing.T) {
	for _, c := range classCases {
		pool, lab := newPool(t), Model(t, verbstest.Config{Profile: verbstest.IRDMA})
		ln := listen(t, lab.transport(t, rdma.Config{TrafficClass: c.service}), must(transport.ParseAddress(lab.Addr(1).String()+c.listen)))
		target := must(transport.ParseAddress(lab.Across(1, ln.Addr().Port).String() + c.dial))
		a, b := pair{lab.transport(t, rdma.Config{TrafficClass: c.dialler}), ln, target}.connect(t)
		check(t, place(pool, a, b, 100))
		if got := lab.Model.TrafficClasses(); !slices.Equal(got, slices.Repeat([]uint8{c.want}, 4)) || ln.Addr().Class.Set {
			t.Errorf("%+v: the ends of the link and of its side connection to %v have %v", c, ln.Addr(), got)
		}
	}
}

// capture returns a function that counts the RoCE data packets on a cable by source and class.
func capture(t *testing.T, netdev string) (seen func() map[string]int) {
	const everyProtocol, roce, firstDatagramOpcode = unix.ETH_P_ALL << 8, 4791, 0x60
	socket := must(unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0))
	t.Cleanup(func() { unix.Close(socket) })
	check(t, unix.Bind(socket, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: must(net.InterfaceByName(netdev)).Index}))
	return func() map[string]int {
		counts, p := map[string]int{}, make([]byte, 64)
		for {
			n, err := unix.Read(socket, p)
			if err != nil {
				return counts
			}
			if n > 28 && p[0] == 0x45 && p[9] == unix.IPPROTO_UDP && int(p[22])<<8|int(p[23]) == roce && p[28] < firstDatagramOpcode {
				counts[fmt.Sprint(netip.AddrFrom4([4]byte(p[12:])), " ", p[1])]++
			}
		}
	}
}

func TestGuestTrafficClassIsOnTheWire(t *testing.T) {
	if Guest(t).Profile.IWARP {
		t.Skip("Soft-iWARP ignores the class")
	}
	for _, c := range classCases {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			lab, seen := Guest(t), capture(t, "veth0")
			server, client := must(xio.New(xio.Config{RDMATrafficClass: c.service})), must(xio.New(xio.Config{RDMATrafficClass: c.dialler}))
			defer server.Close()
			defer client.Close()
			bound := must(transport.ParseAddress(must(server.Listen(t.Context(), echo, lab.Addr(1).String()+c.listen)).Addrs()[0]))
			s, _ := dial(t, client, lab.Across(1, bound.Port).String()+c.dial)
			must(s.Call(patience(t), xio.Message{})).Release()
			want := []string{fmt.Sprint(lab.addrs[0], " ", c.want), fmt.Sprint(lab.addrs[1], " ", c.want)}
			if got := seen(); !slices.Equal(slices.Sorted(maps.Keys(got)), want) {
				t.Errorf("packets by source and class: %v, want %q", got, want)
			}
		})
	}
}

func TestDialPrefersTheNearAdapter(t *testing.T) {
	lab := Model(t, verbstest.Config{Profile: verbstest.MLX5})
	p := lab.pair(t, rdma.Config{NearSource: func(netip.Addr) netip.Addr { return verbstest.Addr(2) }})
	wantSource := func(why string, adapter int) {
		t.Helper()
		if a, _ := p.connect(t); a.Info().Local.Host != lab.Addr(adapter).Host {
			t.Errorf("%s, the dial came from %v", why, a.Info().Local)
		}
	}
	wantSource("with ?from=", 0)
	p.target.From = netip.Addr{}
	wantSource("without it", 2)
	lab.SetLoss(2, true)
	wantSource("with the near cable dead", 1)
}
