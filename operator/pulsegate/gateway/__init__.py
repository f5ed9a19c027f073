"""What every protocol shares on the way in: routing, who asks, and whether they may."""
