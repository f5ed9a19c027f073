"""What shows people and machines how pulsegate is doing: dashboard, metrics, probes, log."""
