package main

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const numberProperty = "n"

type queue struct {
	Topic  string `json:"topic"`
	Broker string `json:"broker"`
	ID     int    `json:"id"`
}

func queueOf(q *primitive.MessageQueue) queue {
	return queue{q.Topic, q.BrokerName, q.QueueId}
}

func (q queue) stock() *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: q.Topic, BrokerName: q.Broker, QueueId: q.ID}
}

// A draft is a message as a test describes it.
type draft struct {
	Topic       string
	Number      *int64
	Size        int
	Text        string
	Tag         string
	Keys        []string
	Properties  map[string]string
	DelayLevel  int `json:"delay_level"`
	Flag        int32
	Queue       *queue
	ShardingKey string `json:"sharding_key"`
	Object      string
}

func (d draft) build() *primitive.Message {
	message := primitive.NewMessage(d.Topic, []byte(d.Text))
	fill := func(template string) string { return template }
	if d.Number != nil {
		numeral := strconv.FormatInt(*d.Number, 10)
		fill = func(template string) string { return strings.ReplaceAll(template, "{n}", numeral) }
		message.Body = numberedBody(*d.Number, d.Size)
		message.WithProperty(numberProperty, numeral)
	}
	message.Flag = d.Flag
	message.WithTag(d.Tag).WithShardingKey(d.ShardingKey)
	message.WithProperty(primitive.PropertyKeys, fill(strings.Join(d.Keys, " ")))
	for name, value := range d.Properties {
		message.WithProperty(name, fill(value))
	}
	if d.DelayLevel != 0 {
		message.WithDelayTimeLevel(d.DelayLevel)
	}
	return message
}

// The same bytes as Bodies.java makes.
func numberedBody(number int64, size int) []byte {
	body := make([]byte, size)
	state := uint64(number)<<32 | uint64(size)
	for i := range body {
		state = state*6364136223846793005 + 1442695040888963407
		body[i] = 'a' + byte(state>>60)
	}
	return body
}

// A delivery is a message as the client handed it to the application.
type delivery struct {
	Client         string            `json:"client"`
	Topic          string            `json:"topic"`
	Broker         string            `json:"broker"`
	Queue          int               `json:"queue"`
	Offset         int64             `json:"offset"`
	Position       int64             `json:"position"`
	MsgID          string            `json:"msg_id"`
	OffsetMsgID    string            `json:"offset_msg_id"`
	Tag            string            `json:"tag,omitempty"`
	Keys           []string          `json:"keys,omitempty"`
	Properties     map[string]string `json:"properties,omitempty"`
	Flag           int32             `json:"flag"`
	Number         *int64            `json:"number"`
	Intact         bool              `json:"intact"`
	Text           *string           `json:"text"`
	Size           int               `json:"size"`
	ReconsumeTimes int32             `json:"reconsume_times"`
	BornMs         int64             `json:"born_ms"`
	StoreMs        int64             `json:"store_ms"`
	ReceivedMs     int64             `json:"received_ms"`
	Failed         bool              `json:"failed"`
}

func deliveryOf(client string, m *primitive.MessageExt) delivery {
	d := delivery{
		Client: client, Topic: m.Topic, Broker: m.Queue.BrokerName, Queue: m.Queue.QueueId, Offset: m.QueueOffset,
		Position: m.CommitLogOffset, MsgID: m.MsgId, OffsetMsgID: m.OffsetMsgId, Tag: m.GetTags(),
		Keys: strings.Fields(m.GetKeys()), Properties: m.GetProperties(), Flag: m.Flag, Size: len(m.Body),
		ReconsumeTimes: m.ReconsumeTimes, BornMs: m.BornTimestamp, StoreMs: m.StoreTimestamp,
		ReceivedMs: time.Now().UnixMilli(),
	}
	if number, err := strconv.ParseInt(m.GetProperty(numberProperty), 10, 64); err == nil {
		d.Number = &number
		d.Intact = len(m.Body) > 0 && bytes.Equal(m.Body, numberedBody(number, len(m.Body)))
	} else {
		text := string(m.Body)
		d.Text = &text
	}
	return d
}

func deliveriesOf(client string, messages []*primitive.MessageExt) []delivery {
	all := []delivery{}
	for _, message := range messages {
		all = append(all, deliveryOf(client, message))
	}
	return all
}

// The body with which a responder answers this message.
func (d delivery) replyText() string {
	if d.Number == nil {
		return "re:" + *d.Text
	}
	return "re:" + strconv.FormatInt(*d.Number, 10)
}
