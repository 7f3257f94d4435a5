"""The torch side: data, networks, training, unlearning, conditions and measures.

At module level these files import only torch, numpy and `hypotest.spec`, so they run on a bare GPU machine.
"""
