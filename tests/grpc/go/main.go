// Drives the stock Go SDK, by the protocol of tests/README.md.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"sync"
)

type object = map[string]any

type request struct {
	ID     int
	Op     string
	Client string
	Args   arguments
}

// The arguments of all operations together.
type arguments struct {
	Endpoints, Topic, Group, Filter, Text, Transaction, Handle string

	Plaintext, SQL bool
	LiteTopics     []string `json:"lite_topics"`
	MoreTopics     []string `json:"more_topics"`
	Tag            *string
	Keys           []string
	Properties     map[string]string
	MessageGroup   string  `json:"message_group"`
	LiteTopic      *string `json:"lite_topic"`
	Priority       *int32
	DeliverAt      int64 `json:"deliver_at"`
	Max            int32
	Seconds        int64
	Receipt        int64
	Credentials    struct{ Key, Secret string }
}

var output sync.Mutex

func emit(kind string, value object) {
	output.Lock()
	defer output.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(object{kind: value}); err != nil {
		panic(err)
	}
}

func main() {
	// Names come from the hosts file alone; grpc-go would ask the DNS server for TXT records.
	net.DefaultResolver.PreferGo = true
	net.DefaultResolver.Dial = func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the tests use no DNS server")
	}
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var r request
		if err := input.Decode(&r); err != nil {
			panic(err)
		}
		go func() {
			if ok, err := handle(r.Op, r.Client, r.Args); err != nil {
				emit("reply", object{"id": r.ID, "error": object{"text": err.Error()}})
			} else {
				emit("reply", object{"id": r.ID, "ok": ok})
			}
		}()
	}
}
