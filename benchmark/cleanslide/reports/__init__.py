"""What people read: leaderboards, their pages and exports, pictures, and a run's folder."""
