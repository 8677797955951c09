package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

type producerOptions struct {
	Transactional bool
	Retries       *int
}

// A sender has either a plain or a transactional producer.
type sender struct {
	name          string
	plain         rocketmq.Producer
	transactional rocketmq.TransactionProducer
	verdicts      *verdicts
	objects       sync.Map
	stoppedLoads  sync.Map
}

func newProducer(r *request, s site) (handler, error) {
	options := []producer.Option{
		producer.WithNsResolver(primitive.NewPassthroughResolver(s.nameServers())),
		producer.WithGroupName(r.Args.Group),
		producer.WithInstanceName(s.Instance),
		producer.WithNamespace(s.Namespace),
		producer.WithCredentials(s.credentials()),
		producerTLS(s.TLS),
		producer.WithQueueSelector(selector{producer.NewHashQueueSelector(), producer.NewRoundRobinQueueSelector()}),
	}
	if r.Args.TimeoutMs != 0 {
		options = append(options, producer.WithSendMsgTimeout(time.Duration(r.Args.TimeoutMs)*time.Millisecond))
	}
	if r.Args.Retries != nil {
		options = append(options, producer.WithRetry(*r.Args.Retries))
	}
	if s.TraceTopic != "" {
		options = append(options, producer.WithTrace(s.trace(r.Args.Group)))
	}
	p := &sender{name: r.Client, verdicts: newVerdicts(r.Client)}
	var err error
	if r.Args.Transactional {
		if p.transactional, err = rocketmq.NewTransactionProducer(p.verdicts, options...); err != nil {
			return nil, err
		}
		return p, p.transactional.Start()
	}
	if p.plain, err = rocketmq.NewProducer(options...); err != nil {
		return nil, err
	}
	return p, p.plain.Start()
}

func (s site) trace(group string) *primitive.TraceConfig {
	return &primitive.TraceConfig{TraceTopic: s.TraceTopic, GroupName: group, NamesrvAddrs: s.nameServers()}
}

// The client takes one selector for a producer's lifetime; this one lets each message choose.
type selector struct {
	byHash, inTurn producer.QueueSelector
}

func (s selector) Select(m *primitive.Message, queues []*primitive.MessageQueue, last string) *primitive.MessageQueue {
	if m.Queue != nil {
		return m.Queue
	}
	if m.GetShardingKey() != "" {
		return s.byHash.Select(m, queues, last)
	}
	return s.inTurn.Select(m, queues, last)
}

func (p *sender) handle(r *request) (any, error) {
	switch r.Op {
	case "send":
		return p.send(r.Args.Mode, r.Args.Messages)
	case "request":
		return p.request(r.Args.Message, time.Duration(r.Args.TimeoutMs)*time.Millisecond)
	case "load":
		p.load(r.ID, r.Args.Mode, r.Args.plan)
	case "stop_load":
		p.stoppedLoads.Store(r.Args.Load, true)
	case "answer_checks":
		p.verdicts.overrule(r.Args.Numbers, r.Args.Answer)
	case "close":
		if p.plain == nil {
			return nil, p.transactional.Shutdown()
		}
		return nil, p.plain.Shutdown()
	default:
		return nil, unsupported(r.Op)
	}
	return nil, nil
}

func (p *sender) send(mode string, drafts []draft) ([]sent, error) {
	if (mode == "transaction") != (p.plain == nil) {
		return nil, unsupported("plain and transactional sends from one producer")
	}
	if mode == "batch" && drafts[0].ShardingKey != "" {
		return nil, unsupported("a batch with a sharding key")
	}
	var messages []*primitive.Message
	for _, d := range drafts {
		messages = append(messages, p.message(d))
	}
	var result *primitive.SendResult
	var err error
	switch mode {
	case "sync", "batch":
		result, err = p.plain.SendSync(context.Background(), messages...)
	case "async":
		result, err = p.sendAsync(messages[0])
	case "oneway":
		return []sent{}, p.plain.SendOneWay(context.Background(), messages[0])
	case "transaction":
		var decided *primitive.TransactionSendResult
		if decided, err = p.transactional.SendMessageInTransaction(context.Background(), messages[0]); err == nil {
			result = decided.SendResult
		}
	default:
		err = fmt.Errorf("unknown mode %s", mode)
	}
	if err != nil {
		return nil, err
	}
	return acknowledged(result, len(messages))
}

func (p *sender) sendAsync(message *primitive.Message) (result *primitive.SendResult, err error) {
	// After a transport error the client can call back twice.
	var first sync.Once
	done := make(chan struct{})
	callback := func(_ context.Context, answer *primitive.SendResult, cause error) {
		first.Do(func() {
			result, err = answer, cause
			close(done)
		})
	}
	if refused := p.plain.SendAsync(context.Background(), callback, message); refused != nil {
		callback(context.Background(), nil, refused)
	}
	<-done
	return result, err
}

func (p *sender) message(d draft) *primitive.Message {
	message := d.build()
	if d.Object != "" {
		kept, _ := p.objects.LoadOrStore(d.Object, message)
		message = kept.(*primitive.Message)
	}
	message.Queue = nil
	if d.Queue != nil {
		message.Queue = d.Queue.stock()
	}
	return message
}

func (p *sender) request(d draft, timeout time.Duration) (any, error) {
	if p.plain == nil {
		return nil, unsupported("a request from a transactional producer")
	}
	reply, err := p.plain.Request(context.Background(), timeout, p.message(d))
	if err != nil {
		return nil, err
	}
	return map[string]any{"text": string(reply.Body), "properties": reply.GetProperties()}, nil
}

func (p *sender) reply(question *primitive.MessageExt, d delivery) {
	started := time.Now()
	acks, err := p.sendReply(question, d.replyText())
	p.report([]draft{{Number: d.Number}}, started, acks, err)
}

func (p *sender) sendReply(question *primitive.MessageExt, text string) ([]sent, error) {
	// CreateReplyMessage would take a body for properties.
	reply, err := consumer.CreateReplyMessage(question, nil)
	if err != nil {
		return nil, err
	}
	reply.Body = []byte(text)
	result, err := p.plain.SendSync(context.Background(), reply)
	if err != nil {
		return nil, err
	}
	return acknowledged(result, 1)
}

// The acknowledgement of one message.
type sent struct {
	MsgID         string `json:"msg_id"`
	OffsetMsgID   string `json:"offset_msg_id"`
	Broker        string `json:"broker"`
	Queue         int    `json:"queue"`
	Offset        int64  `json:"offset"`
	TransactionID string `json:"transaction_id,omitempty"`
}

// A batch is answered with its first offset and every entry's offset id. Its entries have no ids of their own.
func acknowledged(result *primitive.SendResult, count int) ([]sent, error) {
	if result.Status != primitive.SendOK {
		return nil, fmt.Errorf("the send's status is %d", result.Status)
	}
	ids := strings.Split(result.OffsetMsgID, ",")
	if len(ids) != count {
		return nil, fmt.Errorf("expected %d message ids, got %s", count, result.OffsetMsgID)
	}
	var all []sent
	for i, id := range ids {
		ack := sent{result.MsgID, id, result.MessageQueue.BrokerName, result.MessageQueue.QueueId,
			result.QueueOffset + int64(i), result.TransactionID}
		if count > 1 {
			ack.MsgID = ""
		}
		all = append(all, ack)
	}
	return all, nil
}
