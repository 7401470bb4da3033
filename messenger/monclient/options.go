package monclient

import (
	"fmt"
	"maps"

	"go.uber.org/zap"

	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/denc"
	"github.com/goxio/goxio/messenger/entity"
)

// This file turns Ceph's options, ours and those that the monitors hold, into a store's terms.

var peerTypes = []entity.Type{entity.TypeMon, entity.TypeMgr, entity.TypeOSD, entity.TypeMDS, entity.TypeClient}

// localOptions are those of a Config that was made by hand. Its Auth alone decides
// about cephx, whatever the monitors say.
func localOptions(store *cephx.Store) (*cephconf.Config, error) {
	line := "auth_supported = none"
	if store.HasKey() {
		line = "auth_supported = cephx"
	}
	return cephconf.Parse([]byte(line), "monclient.Config", store.Name())
}

// options lays the client's own options over the monitors'.
func (c *Client) options(central map[string]string) *cephconf.Config {
	under := map[string]string{}
	if c.cfg.Conf == nil {
		under["ms_mon_client_mode"] = "crc secure"
	}
	maps.Copy(under, central)
	return c.local.WithCentral(under)
}

// checkLists reads every list that can apply to the entity.
func checkLists(conf *cephconf.Config) error {
	for _, peer := range peerTypes {
		if _, err := conf.Terms(entity.TypeClient, peer); err != nil {
			return err
		}
	}
	_, err := conf.Terms(conf.Name().Type, entity.TypeOSD) // An OSD's cluster network has options of its own.
	return err
}

func (c *Client) setTerms(store *cephx.Store, central map[string]string) {
	conf := c.options(central)
	store.SetTerms(func(own, peer entity.Type) cephx.Terms {
		terms, _ := conf.Terms(own, peer) // After an error they are the strictest, and takeOptions has logged it.
		return terms
	})
}

// takeOptions applies what the chosen monitor has sent. A bad list of the monitors' is no
// error, or nobody could log in to mend it.
func (c *Client) takeOptions(central map[string]string) {
	if err := checkLists(c.options(central)); err != nil {
		c.log.Warn("option taken at its strictest", zap.Error(err))
	}
	c.setTerms(c.store, central)
}

// monitorTerms leaves out their source, and the stack, which never changes, so that they can be compared.
func monitorTerms(store *cephx.Store) cephx.Terms {
	terms := store.Terms(entity.TypeClient, entity.TypeMon)
	terms.Source, terms.RDMA = "", nil
	return terms
}

func decodeOptions(front []byte) (map[string]string, error) {
	d := denc.NewDecoder(front)
	options := denc.DecodeMap(d, (*denc.Decoder).Text, (*denc.Decoder).Text)
	if d.Err() != nil {
		return nil, fmt.Errorf("the monitor's configuration: %w", d.Err())
	}
	return options, nil
}
