package cephconf_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
)

func parse(t *testing.T, owner entity.Type, lines string) *cephconf.Config {
	t.Helper()
	c, err := cephconf.Parse([]byte("[global]\n"+lines), "ceph.conf", cephx.Name{Type: owner, ID: "x"})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEachListGovernsItsOwnPeers(t *testing.T) {
	types := []entity.Type{entity.TypeMon, entity.TypeMgr, entity.TypeOSD, entity.TypeMDS, entity.TypeClient}
	for line, want := range map[string]string{
		"ms_client_mode = secure":      "client>osd client>mds client>client",
		"ms_mon_client_mode = secure":  "client>mon client>mgr",
		"ms_service_mode = secure":     "osd>client mds>client",
		"ms_cluster_mode = secure":     "osd>osd osd>mds mds>osd mds>mds",
		"ms_mon_service_mode = secure": "mon>osd mon>mds mon>client mgr>osd mgr>mds mgr>client",
		"ms_mon_cluster_mode = secure": "mon>mon mon>mgr mgr>mon mgr>mgr osd>mon osd>mgr mds>mon mds>mgr",
		"auth_client_required = none":  "client>mon client>mgr client>osd client>mds client>client",
		"auth_service_required = none": "mon>osd mon>mds mon>client mgr>osd mgr>mds mgr>client osd>client mds>client",
		"auth_cluster_required = none": "mon>mon mon>mgr mgr>mon mgr>mgr osd>mon osd>mgr osd>osd osd>mds mds>mon mds>mgr mds>osd mds>mds",
	} {
		var got []string
		for _, own := range types {
			for _, peer := range types {
				terms, err := parse(t, own, line).Terms(own, peer)
				if err != nil {
					t.Fatal(err)
				}
				if terms.Encryption == cephx.Always || terms.Authentication == cephx.Never {
					got = append(got, fmt.Sprint(own, ">", peer))
				}
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s governs %v", line, got)
		}
	}
}

func TestLists(t *testing.T) {
	const client, osd = entity.TypeClient, entity.TypeOSD
	for _, c := range []struct {
		owner                      entity.Type
		lines, central             string
		authentication, encryption cephx.Demand
	}{
		{client, "", "", cephx.IfPossible, cephx.IfRequired},
		{client, "ms client mode = secure, crc\nauth_client_required = none\\;cephx", "", cephx.IfRequired, cephx.IfPossible},
		{client, "ms_client_mode = crc crc\nauth_client_required = gss cephx", "", cephx.Always, cephx.Never},
		{client, "auth_supported = none\nauth_client_required = cephx", "", cephx.Never, cephx.IfRequired},
		{client, "auth_supported =\nauth_client_required = cephx", "", cephx.Always, cephx.IfRequired},
		{client, "", "secure", cephx.IfPossible, cephx.Always},
		{client, "ms_client_mode = secure", "crc", cephx.IfPossible, cephx.Always},
		{client, "[Client.X]\nms_client_mode = secure", "", cephx.IfPossible, cephx.IfRequired},
		// A daemon's key, in a messenger that acts as a client.
		{osd, "ms_cluster_mode = secure", "", cephx.Always, cephx.Always},
		{osd, "ms_client_mode = secure\nauth_client_required = none", "", cephx.Never, cephx.Always},
	} {
		conf := parse(t, c.owner, c.lines)
		if c.central != "" {
			conf = conf.WithCentral(map[string]string{"ms_client_mode": c.central})
		}
		if got, err := conf.Terms(client, osd); err != nil || got.Authentication != c.authentication || got.Encryption != c.encryption {
			t.Errorf("%+v: got %+v, %v", c, got, err)
		}
	}
}

func TestUnreadableListIsRefusedByNameAndCountsAsTheStrictest(t *testing.T) {
	for lines, want := range map[string]string{
		"ms_client_mode = secur crc":                    `ceph.conf:2: ms_client_mode: "secur" is not one of secure, crc`,
		"ms_client_mode =":                              "ceph.conf:2: ms_client_mode is empty",
		"ms_client_mode = crc\nMS_CLIENT_MODE = secure": "ceph.conf:3: Ceph ignores MS_CLIENT_MODE",
		"[Client]\nms_client_mode = secure":             "ceph.conf:3: Ceph ignores ms_client_mode in [Client]",
		"[ client.x ]\nms_client_mode = secure":         "write [client.x]",
		"auth_client_required = gss, none":              `ceph.conf:2: auth_client_required: "gss" is not one of cephx, none`,
		"Auth Supported = cephx":                        "ceph.conf:2: Ceph ignores Auth_Supported",
	} {
		got, err := parse(t, entity.TypeClient, lines).Terms(entity.TypeClient, entity.TypeOSD)
		if err == nil || !strings.Contains(err.Error(), want) || max(got.Authentication, got.Encryption) != cephx.Always {
			t.Errorf("%q: got %+v, %v", lines, got, err)
		}
	}
}

func TestWhichOptionNamesTheMonitors(t *testing.T) {
	for lines, want := range map[string]string{
		"mon_host = a\nmonmap = m\nmon_host_override = b": "[v2:b:3300]",
		"mon_host = a\nmon_host_override =":               "[v2:a:3300]",
		"mon_host = a\nmonmap = m":                        "elsewhere",
		"[client.other]\nmon_host = a":                    "elsewhere",
		"mon_host = a\nMon Host Override = b":             "ceph.conf:3: Ceph ignores Mon_Host_Override",
		"MON_HOST = a":                                    "ceph.conf: mon_host is not set (line 2 has MON_HOST",
	} {
		monitors, err := parse(t, entity.TypeClient, lines).Monitors()
		got := fmt.Sprint(monitors)
		if errors.Is(err, cephconf.ErrNoMonitors) {
			got = "elsewhere"
		} else if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%q: got %s", lines, got)
		}
	}
}
