"""The store of finished work, and the executors that run jobs in other processes. Nothing here imports torch."""
