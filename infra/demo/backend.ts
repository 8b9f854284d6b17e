import type { APIGatewayProxyEvent } from 'aws-lambda';
import { withRateLimit } from '../../lambda/runtime.ts';

export const handler = withRateLimit(({ httpMethod, resource }: APIGatewayProxyEvent) => ({
  statusCode: 200,
  headers: { 'Content-Type': 'application/json' },
  body: `${JSON.stringify({ route: `${httpMethod} ${resource}`, servedAt: new Date() })}\n`,
}));
