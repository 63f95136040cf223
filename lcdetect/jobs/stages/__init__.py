"""What a job does with frames between the scan and the outputs."""
