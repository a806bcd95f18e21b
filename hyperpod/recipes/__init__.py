"""Other people's recipes on this cluster: AWS's HyperPod recipes, and those of ESPnet and Kaldi."""
