anonymous: false
writeRate: 100
