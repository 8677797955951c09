package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
)

type client interface {
	Start() error
	GracefulStop() error
}

var (
	clients, received sync.Map
	receipts          atomic.Int64
	resolutions       = map[string]rmq.TransactionResolution{"commit": rmq.COMMIT, "rollback": rmq.ROLLBACK}
)

func handle(op, name string, args arguments) (any, error) {
	known, _ := clients.Load(name)
	message, _ := received.Load(args.Receipt)
	invisible := time.Duration(args.Seconds) * time.Second
	switch op {
	case "producer", "simple_consumer", "push_consumer":
		return nil, start(op, name, args)
	case "send":
		return send(known.(rmq.Producer), args)
	case "recall":
		return known.(rmq.Producer).Recall(context.Background(), args.Topic, args.Handle)
	case "receive":
		return receive(known.(rmq.SimpleConsumer), name, args.Max, invisible)
	case "ack":
		return nil, known.(rmq.SimpleConsumer).Ack(context.Background(), message.(*rmq.MessageView))
	case "change_invisible":
		return nil, known.(rmq.SimpleConsumer).ChangeInvisibleDuration(message.(*rmq.MessageView), invisible)
	case "close":
		return nil, known.(client).GracefulStop()
	}
	return nil, fmt.Errorf("unsupported: %s", op)
}

func start(kind, name string, args arguments) error {
	if args.Plaintext {
		// The SDK has one switch for the whole process.
		rmq.EnableSsl = false
	}
	created, err := create(kind, name, args)
	if err != nil {
		return err
	}
	clients.Store(name, created)
	err = created.Start()
	for _, liteTopic := range args.LiteTopics {
		err = errors.Join(err, created.(rmq.LitePushConsumer).SubscribeLite(liteTopic))
	}
	return err
}

func create(kind, name string, args arguments) (client, error) {
	keys := &credentials.SessionCredentials{AccessKey: args.Credentials.Key, AccessSecret: args.Credentials.Secret}
	config := &rmq.Config{Endpoint: args.Endpoints, ConsumerGroup: args.Group, Credentials: keys}
	subscriptions := map[string]*rmq.FilterExpression{args.Topic: rmq.NewFilterExpression(args.Filter)}
	if args.SQL {
		subscriptions[args.Topic] = rmq.NewFilterExpressionWithType(args.Filter, rmq.SQL92)
	}
	for _, topic := range args.MoreTopics {
		subscriptions[topic] = subscriptions[args.Topic]
	}
	switch {
	case kind == "producer":
		return rmq.NewProducer(config, rmq.WithTopics(args.Topic), rmq.WithTransactionChecker(checker(name)))
	case kind == "simple_consumer":
		return rmq.NewSimpleConsumer(config, rmq.WithSimpleSubscriptionExpressions(subscriptions))
	case len(args.LiteTopics) > 0:
		return rmq.NewLitePushConsumer(config, rmq.NewLitePushConsumerConfig(args.Topic, 30*time.Second), listener(name))
	}
	return rmq.NewPushConsumer(config, rmq.WithPushSubscriptionExpressions(subscriptions), listener(name))
}

func checker(name string) *rmq.TransactionChecker {
	return &rmq.TransactionChecker{Check: func(message *rmq.MessageView) rmq.TransactionResolution {
		answer := cmp.Or(message.GetProperties()["check"], "unknown")
		emit("check", object{"message": describe(name, message), "answer": answer})
		return resolutions[answer]
	}}
}

func listener(name string) rmq.PushConsumerOption {
	return rmq.WithPushMessageListener(&rmq.FuncMessageListener{Consume: func(message *rmq.MessageView) rmq.ConsumerResult {
		failures, _ := strconv.Atoi(message.GetProperties()["fail_first"])
		failed := int(message.GetDeliveryAttempt()) <= failures
		delivery := describe(name, message)
		delivery["failed"] = failed
		emit("delivery", delivery)
		if failed {
			return rmq.FAILURE
		}
		return rmq.SUCCESS
	}})
}

func send(producer rmq.Producer, args arguments) (any, error) {
	message := &rmq.Message{Topic: args.Topic, Body: []byte(args.Text), Tag: args.Tag, LiteTopic: args.LiteTopic}
	message.SetKeys(args.Keys...)
	for key, value := range args.Properties {
		message.AddProperty(key, value)
	}
	if args.MessageGroup != "" {
		message.SetMessageGroup(args.MessageGroup)
	}
	if args.DeliverAt != 0 {
		message.SetDelayTimestamp(time.Unix(args.DeliverAt, 0))
	}
	if args.Priority != nil {
		if err := message.SetPriority(*args.Priority); err != nil {
			return nil, err
		}
	}
	var sent []*rmq.SendReceipt
	var err error
	if args.Transaction == "" {
		sent, err = producer.Send(context.Background(), message)
	} else {
		transaction := producer.BeginTransaction()
		sent, err = producer.SendWithTransaction(context.Background(), message, transaction)
		if err == nil && args.Transaction == "commit" {
			err = transaction.Commit()
		} else if err == nil && args.Transaction == "rollback" {
			err = transaction.RollBack()
		}
	}
	if err != nil {
		return nil, err
	}
	return object{"msg_id": sent[0].MessageID, "recall_handle": sent[0].RecallHandle}, nil
}

func receive(consumer rmq.SimpleConsumer, name string, limit int32, invisible time.Duration) (any, error) {
	messages, err := consumer.Receive(context.Background(), limit, invisible)
	// This SDK alone reports an empty poll as an error.
	var status *rmq.ErrRpcStatus
	if errors.As(err, &status) && status.Code == int32(v2.Code_MESSAGE_NOT_FOUND) {
		err = nil
	}
	deliveries := []object{}
	for _, message := range messages {
		delivery := describe(name, message)
		delivery["receipt"] = receipts.Add(1)
		received.Store(delivery["receipt"], message)
		deliveries = append(deliveries, delivery)
	}
	return deliveries, err
}

func describe(name string, message *rmq.MessageView) object {
	delivery := object{
		"client":        name,
		"topic":         message.GetTopic(),
		"offset":        message.GetOffset(),
		"msg_id":        message.GetMessageId(),
		"text":          string(message.GetBody()),
		"tag":           message.GetTag(),
		"keys":          append([]string{}, message.GetKeys()...),
		"message_group": message.GetMessageGroup(),
		"attempt":       message.GetDeliveryAttempt(),
		"received_ms":   time.Now().UnixMilli(),
	}
	if properties := message.GetProperties(); properties != nil {
		delivery["properties"] = properties
	}
	if liteTopic := message.GetLiteTopic(); liteTopic != "" {
		delivery["lite_topic"] = liteTopic
	}
	return delivery
}
