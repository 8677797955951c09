// Command driver holds stock Go clients by name, and passes each request on standard input to the one that it names.
// The protocol is described in tests/README.md.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// A handler returns the content of the reply. Calls can overlap.
type handler interface {
	handle(r *request) (any, error)
}

type driver struct {
	nameServer string
	clients    sync.Map
}

func main() {
	var d driver
	input := json.NewDecoder(os.Stdin)
	for {
		r := new(request)
		if err := input.Decode(r); err == io.EOF {
			return
		} else if err != nil {
			log.Fatalf("cannot read a request: %v", err)
		}
		go func() {
			ok, err := d.handle(r)
			emit("reply", map[string]any{"id": r.ID, "ok": ok, "error": describe(err)})
		}()
	}
}

func (d *driver) handle(r *request) (any, error) {
	var create func(*request, site) (handler, error)
	switch r.Op {
	case "configure":
		// The intervals are constants in this client.
		d.nameServer = r.Args.NameServer
		if r.Args.BinaryHeader {
			return nil, unsupported("the binary header")
		}
		return nil, nil
	case "producer":
		create = newProducer
	case "push_consumer":
		create = d.newPushConsumer
	case "pull_consumer", "lite_consumer":
		create = newPullConsumer
	case "admin":
		create = newAdmin
	default:
		client, err := d.client(r.Client)
		if err != nil {
			return nil, err
		}
		return client.handle(r)
	}
	place, err := d.site(r)
	if err != nil {
		return nil, err
	}
	client, err := create(r, place)
	if err == nil {
		d.clients.Store(r.Client, client)
	}
	return nil, err
}

func (d *driver) client(name string) (handler, error) {
	client, found := d.clients.Load(name)
	if !found {
		return nil, fmt.Errorf("there is no client named %s", name)
	}
	return client.(handler), nil
}

// A site says where one client connects, and under which names.
type site struct {
	NameServer  string `json:"name_server"`
	Instance    string
	Namespace   string
	VIP         bool
	TraceTopic  string `json:"trace_topic"`
	Credentials struct{ Key, Secret string }
	TLS         bool
}

// Without an address, a client asks a public host for one.
func (d *driver) site(r *request) (site, error) {
	s := r.Args.Common
	if s.NameServer == "" {
		s.NameServer = d.nameServer
	}
	if s.Instance == "" {
		s.Instance = r.Client
	}
	if s.NameServer == "" {
		return s, fmt.Errorf("configure must come first")
	}
	if s.VIP {
		return s, unsupported("the VIP channel")
	}
	if s.TLS && !hasTLS {
		return s, unsupported("TLS")
	}
	return s, nil
}

// Empty ones sign nothing.
func (s site) credentials() primitive.Credentials {
	return primitive.Credentials{AccessKey: s.Credentials.Key, SecretKey: s.Credentials.Secret}
}

func (s site) nameServers() []string {
	return strings.Split(s.NameServer, ";")
}
