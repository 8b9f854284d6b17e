import { withRateLimit } from 'rate-limit-authorizer/runtime';

export const handler = withRateLimit(() => ({ statusCode: 200, body: '[]' }));
