package main

import (
	"encoding/json"
	"errors"
	"log"
	"os"
	"regexp"
	"strconv"
	"sync"
)

type request struct {
	ID     int64
	Op     string
	Client string
	Args   arguments
}

// The arguments of all operations; each reads those that apply to it.
type arguments struct {
	NameServer   string `json:"name_server"`
	BinaryHeader bool   `json:"binary_header"`
	Common       site

	Topic     string
	Group     string
	Broker    string
	Queue     queue
	Offset    int64
	Max       int
	Mode      string
	Message   draft
	Messages  []draft
	TimeoutMs int64 `json:"timeout_ms"`
	Config    topicConfig
	Load      int64
	Numbers   []int64
	Answer    string

	Kind       string
	Expression string

	producerOptions
	consumerOptions
	plan
}

var output sync.Mutex

// A driver whose test has gone must not live on.
func emit(kind string, content any) {
	output.Lock()
	defer output.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(map[string]any{kind: content}); err != nil {
		log.Fatalf("cannot write an event: %v", err)
	}
}

type unsupported string

func (u unsupported) Error() string {
	return "the Go client does not support " + string(u)
}

type failure struct {
	Code        *int    `json:"code"`
	Remark      *string `json:"remark"`
	Text        string  `json:"text"`
	Unsupported bool    `json:"unsupported"`
}

// The client keeps a response's code and remark only as text.
var refusal = regexp.MustCompile(`(?is)code: (\d+),? +(?:desc|remark): (.*)`)

func describe(err error) *failure {
	if err == nil {
		return nil
	}
	f := &failure{Text: err.Error(), Unsupported: errors.As(err, new(unsupported))}
	if parts := refusal.FindStringSubmatch(f.Text); parts != nil {
		code, _ := strconv.Atoi(parts[1])
		f.Code, f.Remark = &code, &parts[2]
	}
	return f
}
