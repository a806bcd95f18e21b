name: speech-lab
description: A Pulumi program of one's own, with a HyperPod cluster in it
runtime: python
