from receiver import Receiver

import tracebus
from tracebus.sinks import WebhookSink

secret = "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0"
with Receiver() as receiver, tracebus.session(sinks=[WebhookSink(receiver.url, secret=secret)]):
    pass
request_body, request_headers = receiver.requests[0].body, receiver.requests[0].headers
