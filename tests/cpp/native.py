"""The calls of the C++ client that its Python package leaves out, or gets wrong."""

from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int, c_void_p
from typing import Any

from rocketmq.exceptions import ffi_check
from rocketmq.ffi import _CMQException, _CSendResult, dll

FROM_FIRST_OFFSET = 4


def _method(symbol: str, result: type[c_int] | None, *arguments: type[c_int]) -> Any:
    """A handle of the C API is the C++ object, so it serves as a method's first argument."""
    return CFUNCTYPE(result, c_void_p, *arguments)((symbol, dll))


set_flag = _method("_ZN8rocketmq9MQMessage7setFlagEi", None, c_int)
get_flag = _method("_ZNK8rocketmq9MQMessage7getFlagEv", c_int)
set_tries = _method("_ZN8rocketmq17DefaultMQProducer13setRetryTimesEi", None, c_int)
set_start = _method("_ZN8rocketmq21DefaultMQPushConsumer19setConsumeFromWhereENS_16ConsumeFromWhereE", None, c_int)

# The library passes the result by value, where the package expects a pointer.
_OnSuccess = CFUNCTYPE(None, _CSendResult)
_OnFailure = CFUNCTYPE(None, _CMQException)
_send_async = CFUNCTYPE(c_int, c_void_p, c_void_p, _OnSuccess, _OnFailure)(("SendMessageAsync", dll))
# A callback must outlive its call, and nothing tells when that has returned.
_callbacks: list[object] = []


def send_async(producer: int, message: int, succeed: Callable[[Any], None], fail: Callable[[Any], None]) -> None:
    callbacks = _OnSuccess(succeed), _OnFailure(fail)
    _callbacks.append(callbacks)
    ffi_check(_send_async(producer, message, *callbacks))
