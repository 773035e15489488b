"""Reading what torch.save wrote, without running code from the file."""
