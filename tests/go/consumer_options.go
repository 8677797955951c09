package main

import (
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

type consumerOptions struct {
	Subscriptions     []subscription
	Broadcasting      bool
	From              string
	FromMs            int64 `json:"from_ms"`
	Orderly           bool
	MaxReconsumeTimes *int32 `json:"max_reconsume_times"`
	FailFirst         int    `json:"fail_first"`
	NextDelayLevel    int    `json:"next_delay_level"`
	SuspendMs         int64  `json:"suspend_ms"`
	DelayMs           int64  `json:"delay_ms"`
	ReplyWith         string `json:"reply_with"`
	Brief             bool
	AutoCommit        bool `json:"auto_commit"`
}

type subscription struct {
	Topic, Kind, Expression string
}

func (s subscription) selector() (consumer.MessageSelector, error) {
	switch s.Kind {
	case "tag":
		return consumer.MessageSelector{Type: consumer.TAG, Expression: s.Expression}, nil
	case "sql":
		return consumer.MessageSelector{Type: consumer.SQL92, Expression: s.Expression}, nil
	default:
		return consumer.MessageSelector{}, unsupported("a " + s.Kind + " filter")
	}
}

func stockConsumerOptions(a *arguments, s site) []consumer.Option {
	options := []consumer.Option{
		consumer.WithNsResolver(primitive.NewPassthroughResolver(s.nameServers())),
		consumer.WithGroupName(a.Group),
		consumer.WithInstance(s.Instance),
		consumer.WithNamespace(s.Namespace),
		consumer.WithCredentials(s.credentials()),
		consumerTLS(s.TLS),
		consumer.WithConsumerOrder(a.Orderly),
	}
	switch a.From {
	case "first":
		options = append(options, consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	case "time":
		options = append(options, consumer.WithConsumeFromWhere(consumer.ConsumeFromTimestamp),
			consumer.WithConsumeTimestamp(time.UnixMilli(a.FromMs).UTC().Format("20060102150405")))
	}
	if a.Broadcasting {
		options = append(options, consumer.WithConsumerModel(consumer.BroadCasting))
	}
	if a.MaxReconsumeTimes != nil {
		options = append(options, consumer.WithMaxReconsumeTimes(*a.MaxReconsumeTimes))
	}
	if a.SuspendMs != 0 {
		options = append(options, consumer.WithSuspendCurrentQueueTimeMillis(time.Duration(a.SuspendMs)*time.Millisecond))
	}
	if a.Threads != 0 {
		options = append(options, consumer.WithConsumeGoroutineNums(a.Threads))
	}
	if s.TraceTopic != "" {
		options = append(options, consumer.WithTrace(s.trace(a.Group)))
	}
	return options
}
