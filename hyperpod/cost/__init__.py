"""What a cluster costs: as its file describes it, and as it stands in AWS."""
