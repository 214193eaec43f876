"""`tracebus collect`: turning a JetStream stream back into run folders."""
