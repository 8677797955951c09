package main

import (
	"context"
	"sync"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// The client's one pull consumer does the work of both Java's pull consumer and its lite pull consumer.
type pullConsumer struct {
	name       string
	topic      string
	autoCommit bool
	stock      rocketmq.PullConsumer
	assignment func() []queue
	mutex      sync.Mutex
	polled     []*consumer.ConsumeRequest
}

var pullStatuses = map[primitive.PullStatus]string{
	primitive.PullFound:         "found",
	primitive.PullNoNewMsg:      "nothing_new",
	primitive.PullNoMsgMatched:  "nothing_matched",
	primitive.PullOffsetIllegal: "offset_illegal",
}

func newPullConsumer(r *request, s site) (handler, error) {
	if len(r.Args.Subscriptions) != 1 {
		return nil, unsupported("a pull consumer without exactly one subscription")
	}
	wanted := r.Args.Subscriptions[0]
	filter, err := wanted.selector()
	if err != nil {
		return nil, err
	}
	stock, err := consumer.NewPullConsumer(stockConsumerOptions(&r.Args, s)...)
	if err != nil {
		return nil, err
	}
	if err := stock.Subscribe(wanted.Topic, filter); err != nil {
		return nil, err
	}
	c := &pullConsumer{name: r.Client, topic: wanted.Topic, autoCommit: r.Args.AutoCommit, stock: stock}
	// The types that hold the assignment cannot be named outside the client.
	c.assignment = func() []queue {
		held := []queue{}
		for q, progress := range stock.GetConsumerRunningInfo(false).MQTable {
			if !progress.Dropped {
				held = append(held, queueOf(&q))
			}
		}
		return held
	}
	return c, stock.Start()
}

func (c *pullConsumer) handle(r *request) (any, error) {
	switch r.Op {
	case "pull":
		return c.pull(r.Args.Queue, r.Args.Offset, r.Args.Max)
	case "poll":
		return c.poll(time.Duration(r.Args.TimeoutMs) * time.Millisecond)
	case "assignment":
		return c.assignment(), nil
	case "committed":
		return c.stock.CurrentOffset(r.Args.Queue.stock())
	case "commit_offset":
		if err := c.stock.UpdateOffset(r.Args.Queue.stock(), r.Args.Offset); err != nil {
			return nil, err
		}
		return nil, c.stock.PersistOffset(context.Background(), c.topic)
	case "commit":
		c.acknowledge()
		return nil, c.stock.PersistOffset(context.Background(), c.topic)
	case "close":
		return nil, c.stock.Shutdown()
	default:
		return nil, unsupported(r.Op)
	}
}

func (c *pullConsumer) pull(q queue, offset int64, most int) (any, error) {
	result, err := c.stock.PullFrom(context.Background(), q.stock(), offset, most)
	if err != nil {
		return nil, err
	}
	return map[string]any{
		"status": pullStatuses[result.Status], "next": result.NextBeginOffset, "min": result.MinOffset,
		"max": result.MaxOffset, "messages": deliveriesOf(c.name, result.GetMessageExts()),
	}, nil
}

func (c *pullConsumer) poll(timeout time.Duration) ([]delivery, error) {
	batch, err := c.stock.Poll(context.Background(), timeout)
	if consumer.IsNoNewMsgError(err) {
		return []delivery{}, nil
	} else if err != nil {
		return nil, err
	}
	c.mutex.Lock()
	c.polled = append(c.polled, batch)
	c.mutex.Unlock()
	if c.autoCommit {
		c.acknowledge()
	}
	return deliveriesOf(c.name, batch.GetMsgList()), nil
}

func (c *pullConsumer) acknowledge() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, batch := range c.polled {
		c.stock.ACK(context.Background(), batch, consumer.ConsumeSuccess)
	}
	c.polled = nil
}
