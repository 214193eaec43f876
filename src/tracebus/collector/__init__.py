"""`tracebus collect`: turning a JetStream stream back into run folders."""

from tracebus.collector._collector import collect
