package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// A pushConsumer reports each delivery as an event.
type pushConsumer struct {
	name       string
	options    consumerOptions
	responder  *sender
	stock      rocketmq.PushConsumer
	assignment func() []queue
}

func (d *driver) newPushConsumer(r *request, s site) (handler, error) {
	c := &pushConsumer{name: r.Client, options: r.Args.consumerOptions}
	if name := c.options.ReplyWith; name != "" {
		client, _ := d.client(name)
		if c.responder, _ = client.(*sender); c.responder == nil || c.responder.plain == nil {
			return nil, fmt.Errorf("there is no plain producer named %s", name)
		}
	}
	stock, err := consumer.NewPushConsumer(stockConsumerOptions(&r.Args, s)...)
	if err != nil {
		return nil, err
	}
	c.stock = stock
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
	for _, wanted := range c.options.Subscriptions {
		if err := c.subscribe(wanted); err != nil {
			return nil, err
		}
	}
	return c, stock.Start()
}

func (c *pushConsumer) handle(r *request) (any, error) {
	switch r.Op {
	case "assignment":
		return c.assignment(), nil
	case "subscribe":
		return nil, c.subscribe(subscription{r.Args.Topic, r.Args.Kind, r.Args.Expression})
	case "close":
		return nil, c.stock.Shutdown()
	default:
		return nil, unsupported(r.Op)
	}
}

func (c *pushConsumer) subscribe(s subscription) error {
	filter, err := s.selector()
	if err != nil {
		return err
	}
	return c.stock.Subscribe(s.Topic, filter, c.receive)
}

// The stock batch size is one.
func (c *pushConsumer) receive(ctx context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	message := batch[0]
	failFirst, err := strconv.Atoi(message.GetProperty("fail_first"))
	if err != nil {
		failFirst = c.options.FailFirst
	}
	d := deliveryOf(c.name, message)
	d.Failed = int(message.ReconsumeTimes) < failFirst
	if c.options.Brief {
		d.Properties = nil
	}
	emit("delivery", d)
	time.Sleep(time.Duration(c.options.DelayMs) * time.Millisecond)
	if !d.Failed {
		if c.responder != nil {
			c.responder.reply(message, d)
		}
		return consumer.ConsumeSuccess, nil
	}
	if c.options.Orderly {
		return consumer.SuspendCurrentQueueAMoment, nil
	}
	if concurrent, found := primitive.GetConcurrentlyCtx(ctx); found {
		concurrent.DelayLevelWhenNextConsume = c.options.NextDelayLevel
	}
	return consumer.ConsumeRetryLater, nil
}
