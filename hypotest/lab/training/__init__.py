"""Training one network, with snapshots from which it can go on."""
