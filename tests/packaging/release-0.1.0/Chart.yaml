# As much of the first release as it takes to store its objects and to be upgraded.
apiVersion: v2
name: pulsegate
version: 0.1.0
